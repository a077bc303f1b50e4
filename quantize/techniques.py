"""What the quantizer does beyond plain rounding. Each can be switched off, to measure what it gives."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Techniques:
    bias_correction: bool = True
    weight_refit: bool = True
    compensated_rounding: bool = True
    weight_scale_search: bool = True
    weight_clipping: bool = True
    channel_scales: bool = True
    range_search: bool = True
    discounting: bool = True
    fitted_tables: bool = True


ALL_TECHNIQUES = Techniques()
