"""The language model that a Hugging Face config describes, built without its weights."""

from pathlib import Path
from typing import Any

import torch

from linearize.errors import LinearizeError, require


def meta_model(config: str, dtype: torch.dtype, lora_rank: int | None = None) -> Any:
    """Return the model in training mode. `config` is a file, a folder or a name on the Hub."""
    transformers = require("transformers", "hugging-face")
    if config.lower().endswith(".json"):
        Path(config).stat()  # or transformers would look for it on the Hub
    try:
        settings = transformers.AutoConfig.from_pretrained(config, trust_remote_code=False)
        settings.use_cache = False
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(settings, dtype=dtype)
            if lora_rank:
                peft = require("peft", "hugging-face")
                model = peft.get_peft_model(model, peft.LoraConfig(r=lora_rank))
    except LinearizeError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise LinearizeError(f"{config} gives no causal language model: {cause}") from error
    return model.train()


def language_loss(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    return model(tokens, labels=tokens).loss
