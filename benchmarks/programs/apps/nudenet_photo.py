"""YOLOv8n finds the face in a portrait."""

from nudenet import NudeDetector

detector = NudeDetector()


def run() -> list[object]:
    found = detector.detect("astronaut.png")
    return [[x[key] for x in found] for key in ("class", "box", "score")]
