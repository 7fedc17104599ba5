"""The report on a study of language models: perplexity and κ, beside the κ paper's."""
