"""What a model is fed: arrays, pictures and folders of samples."""
