"""State that spans frames: tracks, key frames, the filtered up vector, and view collection. Also the workspace."""
