"""A BERT-like tokenizer of a few words, with padding and truncation baked in as many have."""

from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abcdefghijklmnopqrstuvwxyz", "東京", "мир", "🙂"]


def tokenizer():
    result = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    result.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    result.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", [("[CLS]", 2), ("[SEP]", 3)]
    )
    result.enable_padding(length=5)
    result.enable_truncation(5)
    return result


def encode(*texts, max_length=512):
    """The library's own encoding of one row."""
    oracle = tokenizer()
    oracle.no_padding()
    oracle.enable_truncation(max_length)
    return oracle.encode(*texts)
