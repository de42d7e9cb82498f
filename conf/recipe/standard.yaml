# @package _global_
# Plain full fine-tuning: the defaults as they stand.
