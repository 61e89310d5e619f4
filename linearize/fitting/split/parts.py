"""Rewrite a span of steps so that a region in it runs part by part.

The new order is: the span's steps that do not depend on the region, each part in turn, the joins
of the parts, and the span's remaining steps. A region has no barrier inside, so that order is
valid. A value that leaves the region is made again under its own identity, so that the steps after
it stay as they are.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from math import gcd
from string import ascii_letters

from linearize.fitting.split.lowering import Lowering, Padding
from linearize.fitting.split.ranges import Edges, Member, Range, Run, runs_of
from linearize.fitting.split.regions import Region
from linearize.fitting.split.steps import Role, Step, Stretch, Value
from linearize.graph.axes import Terms, Window


class Section:
    """The steps of `region` that lie in one span of a stretch, ready to be cut in any way."""

    def __init__(self, stretch: Stretch, region: Region, lowering: Lowering) -> None:
        self.stretch, self.region, self.lowering = stretch, region, lowering
        self.start, self.end = next(iter(region)), next(reversed(region)) + 1
        self.members = [Member(stretch.steps[at], label, lowering) for at, label in region.items()]
        self.leaving: set[Value] = set()
        for member in self.members:
            member.is_last = True
            for value in member.step.outputs:
                inside = [reader in region for reader in stretch.readers.get(value, ())]
                member.is_last &= not any(inside)
                if value in stretch.kept or not all(inside):
                    self.leaving.add(value)
            leaves = not self.leaving.isdisjoint(member.step.outputs)
            member.has_share = leaves or member.is_last or member.sums
        self.has_windows = any(member.window for member in self.members)
        extents = [m.extent for m in self.members if m.has_share or not self.has_windows]
        # Without windows, all steps are cut at the same places, and no work is repeated.
        self.most_parts = min(extents) if self.has_windows else gcd(*extents)

    @property
    def edge_choices(self) -> list[Edges]:
        paddings = {member.padding for member in self.members if member.window}
        if paddings <= {Padding.ANY}:
            return [Edges.CROP]
        if Padding.CARRIED in paddings:
            return [Edges.CARRY]
        return list(Edges) if Padding.SEPARATE in paddings else [Edges.CROP, Edges.CARRY]

    @cached_property
    def others(self) -> tuple[list[Step], list[Step]]:
        """The span's other steps: those that can run before the region, and the rest."""
        stretch, tainted = self.stretch, set(self.region)
        before, after = [], []
        for at in range(self.start, self.end):
            if at not in self.region:
                step = stretch.steps[at]
                needs = [*map(stretch.producer.get, step.inputs), *stretch.waited_for[at]]
                if tainted.isdisjoint(needs):
                    before.append(step)
                else:
                    after.append(step)
                    tainted.add(at)
        return before, after

    @cached_property
    def surroundings(self) -> tuple[list[Value], int]:
        """The values to keep past the span, and the bytes that are live across it untouched."""
        stretch = self.stretch
        steps = stretch.steps[self.start : self.end]
        made = [value for step in steps for value in step.outputs]
        owners = {stretch.owner[value] for step in steps for value in step.inputs}
        entering = [owner for owner in owners if stretch.first[owner] < self.start]
        kept = [value for value in made if stretch.is_read_from(value, self.end)]
        kept += [owner for owner in entering if stretch.last[owner] >= self.end]
        counted = (v for v in entering if not v.persistent and v not in stretch.uncounted)
        return kept, stretch.between[self.start] - sum(value.size for value in counted)

    @property
    def background(self) -> int:
        return self.surroundings[1]

    def form(self, kinds: Sequence[int]) -> Hashable:
        """Return all that a cut's price and its own memory depend on, given each step's kind.

        The layers of a model have sections of one form, which need to be tried only once.
        """
        stretch, numbers = self.stretch, dict[Value, int]()
        form: list[Hashable] = []
        for at in range(self.start, self.end):
            step = stretch.steps[at]
            form += kinds[at], self.region.get(at)
            for value in (*step.inputs, *step.outputs):
                form.append(numbers.setdefault(value, len(numbers)))
                form.append(numbers.setdefault(stretch.owner[value], len(numbers)))
            form += ((n - self.start,) for n in stretch.waited_for[at] if n >= self.start)
        kept, uncounted = {*self.surroundings[0]}, stretch.uncounted
        return *form, *((v.size, v in kept, v in uncounted) for v in numbers)

    @cached_property
    def least_peak(self) -> int:
        """No cut takes less. Before the last part, all that it and later steps read is held.

        So is what leaves the region: whole if it is written in place, and else half at least.
        """
        stretch, (before, after) = self.stretch, self.others
        later = [*(member.step for member in self.members), *after]
        made = {stretch.owner[value] for step in later for value in step.outputs}
        made = {root for root in made if stretch.first[root] >= self.start}
        made -= {stretch.owner[value] for step in before for value in step.outputs}
        # A slice that is copied is taken by each part, so its source is held too.
        read = {stretch.owner[value] for step in later for value in step.inputs}
        read.update(stretch.owner.get(value, value) for value in self.surroundings[0])
        held = sum(v.size for v in read - made if not v.persistent and v not in stretch.uncounted)
        sizes = [0, *(value.size for value in self.leaving if stretch.owner[value] in made)]
        if self.lowering.writes_in_place:
            return self.background + held + sum(sizes)
        return self.background + max(held + sum(sizes) // 2, 2 * max(sizes))

    def shares(self, part: int, count: int) -> list[Range]:
        """Return each member's share of its label in one of `count` parts."""
        if self.has_windows:
            return [_share(member.extent, part, count) for member in self.members]
        low, high = _share(self.most_parts, part, count)
        scales = (member.extent // self.most_parts for member in self.members)
        return [(low * scale, high * scale) for scale in scales]


def _share(extent: int, part: int, count: int) -> Range:
    """Parts differ by one position at most. The first and the last ones are the longer.

    Those have the most room, since the outermost parts have one halo and not two.
    """
    length, spare = divmod(extent, count)

    def boundary(at: int) -> int:
        return at * length + (min(at, 1) + max(at - (count - spare) - 1, 0) if spare else 0)

    return boundary(part), boundary(part + 1)


class Cut:
    """Builds the parts of a section one after another, and then the steps that join them."""

    def __init__(self, section: Section, count: int, edges: Edges) -> None:
        self._section, self._count, self._edges = section, count, edges
        self._lowering = section.lowering
        self._totals: dict[Value, Value] = {}  # by leaving value: what the parts so far add up to
        self._pieces: dict[Value, tuple[Member, int, list[Value]]] = {}  # to be concatenated

    def part(self, index: int) -> list[Step] | None:
        """Return the steps of one part, or None if it cannot be built."""
        members, shares = self._section.members, self._section.shares(index, self._count)
        if not self._section.has_windows:
            runs: list[Run] | None = [Run(share, share, False) for share in shares]
        else:
            runs = runs_of(members, shares, self._edges)
        if not runs:
            return None
        self._steps: list[Step] = []
        self._made: dict[Value, tuple[Value, Range]] = {}
        self._slices: dict[object, Value] = {}
        for member, run, share in zip(members, runs, shares, strict=True):
            self._compute(member, run, share, is_final=index == self._count - 1)
        return self._steps

    @property
    def pieces(self) -> list[Value]:
        """The values of the latest part whose size is in proportion to its length."""
        return [*(value for value, _ in self._made.values()), *self._slices.values()]

    def skip_to(self, index: int) -> list[Step]:
        """For an estimate, stand in for the parts before `index` that have not been built."""
        section = self._section
        shares = dict(zip(section.members, section.shares(index, self._count), strict=True))
        steps = []
        for value, (member, dim, pieces) in self._pieces.items():
            done = sum(piece.shape[dim] for piece in pieces)
            end = shares[member][0] * value.shape[dim] // member.extent
            pieces.append(value.section(dim, done, end))
            steps.append(Step(member.step.op, Role.PART, [], pieces[-1:], [None]))
        return steps

    @property
    def handed_on(self) -> list[Value]:
        """The values that the parts so far leave for the later parts and for the joins."""
        pieces = (piece for _, _, pieces in self._pieces.values() for piece in pieces)
        return [*self._totals.values(), *pieces]

    def joins(self) -> Iterator[Step]:
        """Yield the concatenations. Too many pieces for one are joined in groups first."""
        most = self._lowering.most_joined
        for value, (member, dim, pieces) in self._pieces.items():
            at = low = 0
            while len(pieces) > most:
                if at >= len(pieces) - 1:
                    at = low = 0
                group = pieces[at : at + min(most, len(pieces) - most + 1)]
                joined = value.section(dim, low, low := low + sum(p.shape[dim] for p in group))
                yield _mover(member.step, Role.CONCATENATE, group, joined, None, dim)
                pieces = [*pieces[:at], joined, *pieces[at + len(group) :]]
                at += 1
            yield _mover(member.step, Role.CONCATENATE, pieces, value, None, dim)

    def _compute(self, member: Member, run: Run, share: Range, is_final: bool) -> None:
        whole, (low, high) = member.step, run.computed
        inputs = []
        for value, dim in zip(whole.inputs, member.input_dims, strict=True):
            if dim >= 0:
                scale = 1 if member.window else value.shape[dim] // member.extent
                value = self._take(whole, value, dim, (run.read[0] * scale, run.read[1] * scale))
            inputs.append(value)
        outputs = []
        for value, dim in zip(whole.outputs, member.output_dims, strict=True):
            if dim >= 0:
                scale = value.shape[dim] // member.extent
                outputs.append(value.section(dim, low * scale, high * scale))
                self._made[value] = outputs[-1], (low * scale, high * scale)
            else:
                outputs.append(value.twin())
        bases = [base and inputs[whole.inputs.index(base)] for base in whole.bases]
        fraction = (high - low) / member.extent
        role = Role.PART if whole.role is Role.WHOLE else whole.role
        part = Step(
            *(whole.op, role, inputs, outputs, bases, whole.terms, whole.windows),
            cost=member.cost_of(run.computed),
            waits=whole.waits,
        )
        if member.window and not run.keeps_padding:
            self._pad_afresh(member, part, run)
        self._steps.append(part)
        part.workspace = self._lowering.workspace(whole, part, fraction)
        if member.sums and (whole.accumulates or self._lowering.accumulates(whole)):
            self._accumulate(whole, part, is_final)
            return
        for value, piece, dim in zip(whole.outputs, outputs, member.output_dims, strict=True):
            if value in self._section.leaving:
                if dim < 0:
                    self._add(whole, value, piece, is_final)
                else:
                    scale = value.shape[dim] // member.extent
                    piece = self._take(whole, value, dim, (share[0] * scale, share[1] * scale))
                    self._hand_on(member, value, piece, dim, is_final)

    def _take(self, reader: Step, value: Value, dim: int, wanted: Range) -> Value:
        """Return these positions of a value, from the part of it that was made or from all."""
        source, held = self._made.get(value) or (value, (0, value.shape[dim]))
        if wanted == held:
            return source
        key = value, dim, wanted, reader.waits
        if key not in self._slices:
            piece = source.section(dim, wanted[0] - held[0], wanted[1] - held[0])
            base = source if self._lowering.is_view(source, dim) else None
            self._steps.append(_mover(reader, Role.SLICE, [source], piece, base, dim))
            self._slices[key] = piece
        return self._slices[key]

    def _pad_afresh(self, member: Member, part: Step, run: Run) -> None:
        """Give a part the padding of its own range, in a separate op if it cannot take it."""
        window = member.window
        assert window and part.terms
        padding = run.read[0] - (run.computed[0] * window.stride - window.padding)
        part.windows = tuple(
            w._replace(padding=padding) if w is window else w for w in part.windows
        )
        if member.padding is Padding.ANY:
            return
        for slot, term in enumerate(part.terms.inputs):
            source = padded = part.inputs[slot]
            shifts = []
            for label, size, stride, before in (w for w in part.windows if w.label in term):
                dim, length = term.index(label), source.shape[term.index(label)]
                positions = part.outputs[0].shape[part.terms.outputs[0].index(label)]
                end = max((positions - 1) * stride + size - before, length)
                if before or end > length:
                    padded = padded.section(dim, -before, end)
                    shifts.append(Window(ascii_letters[dim], 1, 1, before))
            if shifts:
                self._steps.append(_mover(part, Role.PAD, [source], padded, None, -1, shifts))
                part.inputs[slot] = padded
        part.windows = tuple(w._replace(padding=0) for w in part.windows)

    def _hand_on(
        self, member: Member, value: Value, piece: Value, dim: int, is_final: bool
    ) -> None:
        if not self._lowering.writes_in_place:
            self._pieces.setdefault(value, (member, dim, []))[2].append(piece)
            return
        total = self._totals.get(value)
        self._totals[value] = new = value if is_final else value.twin()
        inputs = [total, piece] if total else [piece]
        self._steps.append(_mover(member.step, Role.PLACE, inputs, new, total, None))

    def _add(self, whole: Step, value: Value, summand: Value, is_final: bool) -> None:
        """The first summand is the total, which the others are added to."""
        total = self._totals.setdefault(value, summand)
        if total is not summand:
            self._totals[value] = new = value if is_final else value.twin()
            if not is_final:
                new.size = self._lowering.total_size(value)
            base = total if self._lowering.writes_in_place and new.size == total.size else None
            self._steps.append(_mover(whole, Role.ADD, [total, summand], new, base, None))

    def _accumulate(self, whole: Step, part: Step, is_final: bool) -> None:
        """Have the part add its result to the total itself."""
        (value,), terms = whole.outputs, whole.terms
        assert terms
        if whole.accumulates:
            self._totals.setdefault(value, part.inputs.pop())
            terms = terms._replace(inputs=terms.inputs[:-1])
        if total := self._totals.get(value):
            # Only the summed labels can still be cut, since the total is whole.
            mask = str.maketrans(dict.fromkeys(terms.outputs[0], "_"))
            inputs = (*(term.translate(mask) for term in terms.inputs), "")
            part.terms, part.accumulates = Terms(inputs, ("",)), True
            part.inputs.append(total)
            part.bases = [total]
        if is_final:
            part.outputs = [value]
        self._totals[value] = part.outputs[0]


def _mover(
    served: Step,
    role: Role,
    inputs: list[Value],
    output: Value,
    base: Value | None,
    along: int | None,
    windows: Iterable[Window] = (),
) -> Step:
    """Return a step that moves data. It can be cut along any dimension but `along`, if given."""
    terms = None if along is None else _moving_terms(len(inputs), len(output.shape), along)
    return Step(
        served.op, role, inputs, [output], [base], terms, tuple(windows), waits=served.waits
    )


@cache
def _moving_terms(inputs: int, rank: int, along: int) -> Terms:
    labels = ascii_letters[:rank].ljust(rank, "_")
    term = "".join("_" if dim == along else label for dim, label in enumerate(labels))
    return Terms((term,) * inputs, (term,))
