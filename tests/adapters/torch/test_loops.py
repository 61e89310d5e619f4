"""With one more line, the training loops that people have give their results in less memory."""

import copy
from functools import partial

import pytest
import torch
import torch.distributed.fsdp
from torch import distributed, nn

from benchmarks.torch_models import measured_peak
from linearize import LinearizeError
from linearize.adapters.torch import limit_memory
from tests.adapters.torch.test_limit import Language, backward, tokens
from tests.adapters.torch.twins import assert_close, from_seed, hugging_face

WORDS = 4000


def language_model():
    model = hugging_face("llama", 1)
    model.resize_token_embeddings(WORDS, mean_resizing=False)
    return model


def stock_and_limited(model, train, compare=assert_close):
    """Train twice. `train(model)` returns its logs, and a call that trains further."""
    stock = copy.deepcopy(model)
    expected, more = from_seed(train, stock)
    state, peak = copy.deepcopy(stock.state_dict()), measured_peak(more)
    actual, more = from_seed(train, limit_memory(model, peak // 4 - peak // 100))
    compare((actual, model.state_dict()), (expected, state))
    assert measured_peak(more) <= peak / 4


def test_trainer(tmp_path):
    transformers, peft = map(pytest.importorskip, ("transformers", "peft"))
    pytest.importorskip("accelerate")
    texts = [torch.randint(2, WORDS, (length,)) for length in torch.randint(40, 64, (16,))]

    def padded(rows):
        labels = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
        mask = (labels >= 0).long()
        return {"input_ids": labels * mask, "attention_mask": mask, "labels": labels}

    def train(model):
        def trainer(steps):
            arguments = transformers.TrainingArguments(
                *[tmp_path / str(hasattr(model, "memory_limit"))],
                **{"max_steps": steps, "logging_steps": 1, "save_steps": 2, "use_cpu": True},
                **{"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4},
                **{"gradient_accumulation_steps": 2, "max_grad_norm": 0.01, "bf16": True},
                **{"optim": "sgd", "learning_rate": 5, "lr_scheduler_type": "constant"},
                **{"report_to": [], "disable_tqdm": True, "remove_unused_columns": False},
            )
            return transformers.Trainer(model, arguments, padded, texts, texts[:8])

        trainer(2).train()
        (resumed := trainer(3)).train(resume_from_checkpoint=True)
        history, loss = resumed.state.log_history, resumed.evaluate()["eval_loss"]
        logs = [[entry["loss"], entry["grad_norm"]] for entry in history if "loss" in entry]
        assert len(logs) == 3
        batch = padded(texts[:4])
        return (logs, loss), partial(resumed.training_step, model, batch)

    def compare(actual, expected):
        torch.testing.assert_close(actual, expected, rtol=0.01, atol=3e-4)  # bfloat16 has 8 bits

    model = peft.get_peft_model(language_model(), peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
    stock_and_limited(model, train, compare)


def test_accelerate():
    accelerate = pytest.importorskip("accelerate")
    batches = torch.randint(WORDS, (4, 4, 96))

    def train(model):
        accelerate.state.AcceleratorState._reset_state(True)
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
        model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.5, 0.9))

        def step(batch):
            with accelerator.accumulate(model):
                accelerator.backward(loss := model(batch, labels=batch).loss)
                norm = accelerator.sync_gradients and accelerator.clip_grad_norm_(
                    model.parameters(), 0.1
                )
                optimizer.step()
                optimizer.zero_grad()
            return loss.item(), float(norm)

        return [*map(step, batches)], lambda: [*map(step, batches[:2])]

    stock_and_limited(language_model(), train)


@pytest.mark.filterwarnings("ignore")
def test_lightning(tmp_path):
    lightning = pytest.importorskip("lightning")
    batches = torch.utils.data.DataLoader(torch.randint(WORDS, (16, 96)), 4)

    class Module(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model, self.losses = model, []

        def training_step(self, batch):
            self.losses.append((loss := self.model(batch, labels=batch).loss).item())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.5)

    def train(model):
        def fit(saves=False):
            trainer = lightning.Trainer(
                **{"accelerator": "cpu", "max_epochs": 1, "default_root_dir": tmp_path},
                **{"accumulate_grad_batches": 2, "gradient_clip_val": 0.1, "logger": False},
                **{"enable_progress_bar": False, "enable_model_summary": False},
                enable_checkpointing=saves,
            )
            trainer.fit(module := Module(model), batches)
            return module.losses, trainer.checkpoint_callback

        losses, saver = fit(saves=True)
        return (losses, torch.load(saver.best_model_path)["state_dict"]), fit

    stock_and_limited(language_model(), train)


def train_on_a_rank(rank, folder):
    """The ranks see other lengths, so their plans differ, and they accumulate without a sync."""
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    torch.set_num_threads(1)
    model, results = from_seed(Language), []
    for limited in (False, True):
        ddp = nn.parallel.DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=0.01)
        ddp = limit_memory(ddp, "60%", time_limit=1) if limited else ddp
        optimizer = torch.optim.SGD(ddp.parameters(), 0.5)
        torch.manual_seed(rank)
        for _ in range(3):
            with ddp.no_sync():
                backward(ddp, tokens(4, 32 + 24 * rank))
            backward(ddp, tokens(4, 32 + 24 * rank))
            optimizer.step()
            optimizer.zero_grad()
        results.append(ddp.state_dict())
    assert ddp.module.memory_limit.fit
    assert_close(*results)
    torch.save(results[1], f"{folder}/{rank}.pt")
    distributed.fsdp.fully_shard(sharded := Language())
    with pytest.raises(LinearizeError, match="FSDP"):
        limit_memory(sharded, "60%")
    distributed.destroy_process_group()


def test_two_ranks_match_stock_ddp(tmp_path):
    torch.multiprocessing.spawn(train_on_a_rank, (tmp_path,), 2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 1024), nn.Linear(1024, 8)

    def forward(self, x):
        wide = self.up(x)
        return {"loss": self.down(wide.sigmoid() * wide + 1).square().mean()}


def test_a_compiled_model_runs_fused_kernels_within_the_budget():
    model, x, budget = Gated(), torch.randn(512, 8), 3_000_000
    backward(model, x)
    by_option = torch.compile(copy.deepcopy(model), backend="linearize", options={"budget": budget})
    for ours in (by_option, limit_memory(torch.compile(limited := copy.deepcopy(model)), budget)):
        backward(ours, x)
        assert_close([p.grad for p in ours.parameters()], [p.grad for p in model.parameters()])
        ours.zero_grad()
        assert measured_peak(partial(backward, ours, x)) <= budget
    assert "fused" in {op.type for op in limited.memory_limit.graph.ops.values()}
    assert measured_peak(partial(backward, model, x)) > 2 * budget
