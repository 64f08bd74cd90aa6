"""The engines behind `solve`. `dispatch` says which one runs, and `certificate` judges them all."""
