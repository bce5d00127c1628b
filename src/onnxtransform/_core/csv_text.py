"""The type of a CSV column: text as it was typed, which a numeric input reads as numbers."""

import pyarrow as pa


class CsvText(pa.ExtensionType):  # type: ignore[misc]
    def __init__(self, decimal: str = ".") -> None:
        self.decimal = decimal
        super().__init__(pa.string(), "onnxtransform.csv_text")

    def __arrow_ext_serialize__(self) -> bytes:
        return self.decimal.encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> "CsvText":
        return cls(serialized.decode())


pa.register_extension_type(CsvText())
