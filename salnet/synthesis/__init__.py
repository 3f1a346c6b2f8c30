"""Generated training data: empty scenes, shapes, and focal stacks from synthetic depth."""
