"""What is learned: classes of listed examples, or the next token of a text."""
