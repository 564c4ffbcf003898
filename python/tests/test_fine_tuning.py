"""A small Llama, exported from PyTorch, is trained as PyTorch trains it."""

import math

import numpy
import pytest
import tilewright

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
nn, F = torch.nn, torch.nn.functional
WORDS, WIDTH, HEADS, LENGTH, BATCH = 48, 32, 4, 12, 4


def rotated(x):
    half = x.shape[-1] // 2
    angles = torch.arange(LENGTH)[:, None] * 10000.0 ** (-torch.arange(half) / half)
    first, second = x[..., :half], x[..., half:]
    return torch.cat([first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.before_attention, self.before_mlp = nn.RMSNorm(WIDTH, 1e-6), nn.RMSNorm(WIDTH, 1e-6)
        self.q, self.k, self.v, self.o, self.gate, self.up, self.down = (
            nn.Linear(WIDTH, WIDTH, False) for _ in range(7)
        )

    def forward(self, x):
        h = self.before_attention(x)
        q, k, v = (part(h).unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in [self.q, self.k, self.v])
        x = x + self.o(
            F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True).transpose(1, 2).flatten(2)
        )
        h = self.before_mlp(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Embedding(WORDS, WIDTH), Layer(), Layer(), nn.RMSNorm(WIDTH, 1e-6))
        self.head = nn.Linear(WIDTH, WORDS, False)

    def forward(self, words):
        return F.cross_entropy(self.head(self.net(words[:, :-1])).flatten(0, 1), words[:, 1:].flatten())


@pytest.mark.filterwarnings("ignore")
def test_a_llama_follows_pytorchs_losses_under_adamw_with_clipping_warm_up_and_cosine_decay():
    torch.manual_seed(0)
    llama, (epochs, warmup, rate) = Llama().eval(), (4, 3, 0.01)
    for weights in llama.parameters():
        weights.data += torch.randn_like(weights) / 20
    words = (torch.randint(WORDS, (8 * BATCH, 1)) + torch.arange(LENGTH + 1)) % WORDS
    torch.onnx.export(
        llama, (words[:BATCH],), "llama.onnx", input_names=["words"], output_names=["loss"], verbose=False
    )

    optimiser, batches, losses = (
        torch.optim.AdamW(llama.parameters(), weight_decay=0.1),
        words.split(2 * BATCH) * epochs,
        [],
    )
    for update, batch in enumerate(batches):
        cosine = (1 + math.cos(math.pi * (update - warmup) / (len(batches) - warmup))) / 2
        optimiser.param_groups[0]["lr"] = rate * ((update + 1) / warmup if update < warmup else cosine)
        optimiser.zero_grad()
        losses.append(llama(batch))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(llama.parameters(), 0.5)
        optimiser.step()
    expected = torch.stack(losses).detach().view(epochs, -1).mean(1)

    options = {"optimizer": "adamw", "learning_rate": rate, "weight_decay": 0.1, "clip_norm": 0.5, "accumulate": 2}
    options |= {"schedule": "cosine", "warmup": warmup, "epochs": epochs, "tiles": 16}
    for spread in [{}, {"chips": 2, "pipeline": True, "recompute": True}]:
        report = tilewright.train("llama.onnx", {"words": words.numpy()}, loss="loss", **options, **spread)
        numpy.testing.assert_allclose(report.mean_loss_per_epoch, expected, rtol=1e-4)
    assert expected[-1] < expected[0] / 2
