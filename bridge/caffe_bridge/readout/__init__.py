"""What a model's outputs mean to a person: classes, boxes, masks and pictures."""
