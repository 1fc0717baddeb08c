//! One market's drivers on one worker: their positions, and the rules that a ping must pass.
