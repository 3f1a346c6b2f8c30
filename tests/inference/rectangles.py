"""Images whose salient objects, to the `red_backend` fixture, are known exactly."""

from PIL import Image


def draw_rectangles(*boxes, size=(64, 64)):
    image = Image.new("RGB", size, (30, 30, 220))
    for box in boxes:
        image.paste((220, 30, 30), box)
    return image
