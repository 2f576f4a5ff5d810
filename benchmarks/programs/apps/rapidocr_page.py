"""Three PP-OCR models read a scanned page."""

from rapidocr import RapidOCR

engine = RapidOCR()


def run() -> list[object]:
    result = engine("page.png")
    return [result.txts, result.boxes, result.scores]
