"""Files of events for `publish`. The same load always gives the same file."""

import base64
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, cycle
from pathlib import Path
from random import Random
from typing import Literal


@dataclass(frozen=True)
class Load:
    """Every hundredth event has the type `rare`, and the others by turns `half` and `bulk`."""

    events: int
    payload: int | Literal["github"] = 500
    keys: int | Literal["each", "none", "random", "zipf", "hot"] = 1000
    is_uniform: bool = False  # all have the same time, since times differ in length
    deliver_at: str = ""

    def write(self, path: str) -> None:
        with open(path, "w", encoding="utf-8") as file:
            for n, (key, data) in enumerate(zip(self._keys(), self._payloads(), strict=False)):
                field = "" if key is None else f'"key":"{key:08}",'
                field += '"time":"2024-05-01T12:00:00.123456Z",' * self.is_uniform
                field += f'"deliver_at":"{self.deliver_at}",' * bool(self.deliver_at)
                kind = "half" if n % 2 else "bulk" if n % 100 else "rare"
                file.write(f'{{"type":"{kind}",{field}"data":{data}}}\n')

    def _keys(self) -> Iterator[int | None]:
        numbers = range(self.events)
        match self.keys:
            case "each":
                yield from numbers
            case "none":
                yield from (None for _ in numbers)
            case "random":
                yield from Random(1).choices(range(1000), k=self.events)
            case "zipf":
                weights = list(accumulate(1 / rank for rank in range(1, 1001)))
                yield from Random(1).choices(range(1000), cum_weights=weights, k=self.events)
            case "hot":
                yield from (1000 if n % 2 else n // 2 % 1000 for n in numbers)
            case count:
                yield from (n % count for n in numbers)

    def _payloads(self) -> Iterator[str]:
        if self.payload == "github":
            kinds = json.loads(Path(os.environ["OUTPOUR_TEST_WEBHOOKS"]).read_bytes())
            examples = (example for kind in kinds for example in kind["examples"])
            yield from cycle(json.dumps(example, separators=(",", ":"), ensure_ascii=False) for example in examples)
        else:
            # Random text, so that the database can't compress it.
            random = Random(1)
            while True:
                yield f'"{base64.b64encode(random.randbytes(self.payload * 3 // 4 + 2)).decode()[: self.payload - 2]}"'
