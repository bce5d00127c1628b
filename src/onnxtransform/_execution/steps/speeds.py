"""Rough speeds of one recent core, from which steps estimate their times."""

FLOPS_PER_SECOND = 100e9
BYTES_PER_SECOND = 10e9
