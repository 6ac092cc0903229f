"""Living in the diffusers ecosystem: loading, saving, model cards, and weights in other projects' formats."""
