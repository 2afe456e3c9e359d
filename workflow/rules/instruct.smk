# Instruction tuning.
