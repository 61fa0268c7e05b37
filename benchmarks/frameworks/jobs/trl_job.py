"""Train a tiny language model with TRL's GRPO, which prints a bar and a dictionary for each step."""

import sys

from datasets import Dataset
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

seed = int(sys.argv[1])
name = "distilbert/distilgpt2"
tokenizer = AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(name, n_layer=1, n_embd=48))
prompts = Dataset.from_dict({"number": range(64)}).map(lambda row: {"prompt": f"Count from {row['number']}:"})
settings = GRPOConfig(
    f"trl-{seed}",
    seed=seed,
    max_steps=24,
    logging_steps=4,
    per_device_train_batch_size=4,
    num_generations=4,
    max_completion_length=8,
    use_cpu=True,
    bf16=False,
    save_strategy="no",
)


def shortness(completions, **_):
    return [-len(completion) for completion in completions]


GRPOTrainer(model, shortness, settings, prompts, processing_class=tokenizer).train()
