"""One decoding step of a language model with Llama 3.2 1B's layer sizes."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, HEADS, KV_HEADS, HIDDEN = 2048, 32, 8, 8192
HEAD_SIZE = WIDTH // HEADS


class DecodeLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.RMSNorm(WIDTH, 1e-5), nn.RMSNorm(WIDTH, 1e-5)
        self.q, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(WIDTH, KV_HEADS * HEAD_SIZE, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        def rotate(t: Tensor) -> Tensor:
            low, high = t.chunk(2, -1)
            return t * cos + torch.cat((-high, low), -1) * sin

        h = self.norm1(x)
        q, k, v = (
            p(h).view(len(x), 1, -1, HEAD_SIZE).transpose(1, 2) for p in (self.q, self.k, self.v)
        )
        q, k = rotate(q), rotate(k)
        keys, values = past[0], past[1]
        if len(x) == 1:
            keys, values = torch.cat((keys, k), 2), torch.cat((values, v), 2)
        mixed = F.scaled_dot_product_attention(q, keys, values, enable_gqa=True)
        x = x + self.o(mixed.transpose(1, 2).reshape(len(x), 1, -1))
        h = self.norm2(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h)), torch.stack((k, v))


class Decode(nn.Module):
    """Takes a token, its rotary angles and the cache; gives logits and the new cache rows."""

    def __init__(self, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, WIDTH)
        self.layers = nn.ModuleList(DecodeLayer() for _ in range(layers))
        self.norm = nn.RMSNorm(WIDTH, 1e-5)

    def forward(
        self, token: Tensor, cos: Tensor, sin: Tensor, past: Tensor
    ) -> tuple[Tensor, Tensor]:
        x, rows = self.embed(token), []
        for index, layer in enumerate(self.layers):
            x, row = layer(x, cos, sin, past[index])
            rows.append(row)
        return F.linear(self.norm(x), self.embed.weight), torch.stack(rows)


def random_decoder(layers: int, vocabulary: int) -> Decode:
    """A decoder in fp16, with the distributions of PyTorch's own initialisation.

    Drawing a billion numbers takes longer than exporting them, so each weight is cut from one
    pool at a random offset. The pool's length is prime, which keeps a weight's rows distinct.
    """
    pool_size = 4_194_301
    normal, uniform = torch.randn(pool_size).half(), torch.rand(pool_size) * 2 - 1
    scaled = {terms: (uniform * terms**-0.5).half() for terms in (WIDTH, HIDDEN)}

    def draw(pool: Tensor, rows: int, columns: int) -> Tensor:
        weight = torch.empty(rows, columns, dtype=torch.float16)
        pool = pool.roll(int(torch.randint(pool_size, ())))
        for piece in weight.view(-1).split(pool_size):
            piece.copy_(pool[: len(piece)])
        return weight

    with torch.device("meta"):
        model = Decode(layers, vocabulary)
    for part in model.modules():
        if isinstance(part, nn.Linear):
            # The exporter writes the transpose, which takes half a minute unless it is contiguous.
            weight = draw(scaled[part.in_features], part.in_features, part.out_features)
            part.weight = nn.Parameter(weight.t())
        elif isinstance(part, nn.Embedding):
            part.weight = nn.Parameter(draw(normal, vocabulary, WIDTH))
        elif isinstance(part, nn.RMSNorm):
            part.weight = nn.Parameter(torch.ones(WIDTH))
    return model
