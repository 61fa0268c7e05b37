"""The ways in which editors, shells and spreadsheets save a text."""

import codecs

ENCODINGS = {
    "a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16 from PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "no last line break": lambda text: text.rstrip("\n").encode(),
    "empty lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
}


def _titled(text):
    commas = "," * text.partition("\n")[0].count(",")
    return f"Week 7{commas}\n{commas}\n{text}"


SPREADSHEETS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "decimal commas in quotes": lambda text: "".join(
        ",".join(f'"{cell.replace(".", ",")}"' for cell in row.split(",")) + "\n" for row in text.splitlines()
    ),
    "upper case in the header": lambda text: text.replace(head := text.partition("\n")[0], head.upper(), 1),
    "rows of empty cells": lambda text: text.replace(
        "\n", "\n" + "," * text.partition("\n")[0].count(",") + "\n"
    ),
    "a separator at each line's end": lambda text: text.replace("\n", ",\n"),
    "a title": _titled,
    "Excel's sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
}
