"""Where `LoopOptions` lie among Triton's options, and so in its cache keys and metadata."""

OPTIONS_KEY = "clc_options"
