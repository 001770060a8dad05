"""From a recording to samples, features, speech regions and networks' outputs."""
