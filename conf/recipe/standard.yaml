# @package _global_
# Plain full fine-tuning: it changes none of the defaults.
