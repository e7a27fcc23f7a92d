"""Records to Arrow, type proofs, widening and column names. `kinds` and `names` load no pyarrow."""
