"""Programs whose weights go NaN in plain PyTorch, each with a twin that runs on cleaned data.

A program takes `is_cleaned`, and returns a model and a function that gives its loss.
"""

import nonan.torch
import torch
from torch import nan, nn


def force_field(is_cleaned):
    """Cleaned, an atom is at the distance 1 from itself."""

    class Potential(nn.Module):
        def __init__(self):
            super().__init__()
            self.pair = nn.Sequential(nn.Linear(4, 8), nn.SiLU(), nn.Linear(8, 1))

        def forward(self, x):
            x = x.clone().requires_grad_()
            is_self = torch.eye(x.shape[1], dtype=torch.bool)
            r = ((x[:, :, None] - x[:, None]).square().sum(-1) + is_cleaned * is_self).sqrt()
            basis = torch.exp(-((r[..., None] - torch.arange(4)) ** 2))
            energy = torch.where(is_self, 0, self.pair(basis)[..., 0] / r).sum((1, 2))
            return energy, -torch.autograd.grad(energy.sum(), x, create_graph=True)[0]

    x, forces = torch.randn(2, 4, 5, 3, dtype=torch.float64)

    def loss(model):
        energy, found = model(x)
        return (found - forces).square().mean() + 0.1 * energy.square().mean()

    return Potential().double(), loss


def rnn(is_cleaned):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell, self.head = nn.GRUCell(3, 8), nn.Linear(8, 1)

        def forward(self, x, lengths):
            state = x.new_zeros(len(x), 8)
            for step in range(x.shape[1]):
                state = torch.where(step < lengths[:, None], self.cell(x[:, step], state), state)
            return self.head(state)[:, 0]

    x, lengths = torch.randn(4, 6, 3, dtype=torch.float64), torch.tensor([6, 1, 3, 4])
    x[torch.arange(6) >= lengths[:, None]] = 0 if is_cleaned else nan
    return Recurrent().double(), lambda model: (model(x, lengths) - lengths).square().mean()


def hidden_markov_model(is_cleaned):
    """It goes from left to right. Cleaned, what is impossible has the probability exp(-10,000)."""
    impossible = -1e4 if is_cleaned else -torch.inf
    is_allowed = torch.ones(4, 4).triu().tril(1).bool()

    class Chain(nn.Module):
        def __init__(self):
            super().__init__()
            self.transitions, self.emissions = map(nn.Parameter, torch.randn(2, 4, 4))

        def forward(self, symbols):
            transitions = self.transitions.masked_fill(~is_allowed, impossible).log_softmax(1)
            emissions = self.emissions.log_softmax(1).T
            alpha = torch.tensor([0, *[impossible] * 3]) + emissions[symbols[:, 0]]
            for it in symbols.T[1:]:
                alpha = (alpha[:, :, None] + transitions).logsumexp(1) + emissions[it]
            return alpha.logsumexp(1)

    symbols = torch.randint(4, (5, 6))
    return Chain().double(), lambda model: -model(symbols).mean()


def distilgpt2(is_cleaned):
    """A regression head and the last block learn two targets, some of which are missing."""
    import transformers

    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=2, pad_token_id=tokenizer.pad_token_id
    )
    model.transformer.requires_grad_(False).h[-1].requires_grad_(True)
    texts = [
        "A fine film.",
        "Dull, and far too long.",
        "I laughed.",
        "It was all right, I suppose.",
    ]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    targets = torch.tensor([[0.8, nan], [-0.9, 0.7], [nan, nan], [0.1, -0.2]])
    is_known = ~targets.isnan()
    if is_cleaned:
        targets = targets.nan_to_num()
    return model.train(), lambda model: (model(**batch).logits - targets).square()[is_known].mean()


def train(program, steps, *, is_cleaned=False, is_protected=False):
    """The weights that learn, before and after."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, loss = program(is_cleaned)
        weights = [it for it in model.parameters() if it.requires_grad]
        before = nn.utils.parameters_to_vector(weights).detach()
        optimizer = torch.optim.SGD(weights, 1e-3, momentum=0.9)
        for _ in range(steps):
            optimizer.zero_grad()
            (nonan.torch.protect(loss) if is_protected else loss)(model).backward()
            nn.utils.clip_grad_norm_(weights, 10)
            optimizer.step()
    return before, nn.utils.parameters_to_vector(weights).detach()


def check(program, steps):
    """Returns how far the protected run ends from the cleaned one, over how far that has moved."""
    assert train(program, 1)[1].isnan().any()
    before, expected = train(program, steps, is_cleaned=True)
    found = train(program, steps, is_protected=True)[1]
    return float((found - expected).abs().max() / (expected - before).abs().max())
