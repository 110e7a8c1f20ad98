"""Pure arithmetic on frames of bars: adjustment factors, unadjusting and resampling."""
