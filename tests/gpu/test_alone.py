"""What trains outside packs: the language model, and a loop of the user's."""

import math

import pytest
import torch
from torch import nn

from groksweep.trainables.config.settings import Settings
from groksweep.trainables.events import Below
from groksweep.trainables.loop.training import Run
from groksweep.trainables.models.language_model import LanguageModel
from groksweep.trainables.own_loop.settings import LoopSettings
from groksweep.trainables.own_loop.training import LoopRun
from groksweep.trainables.progress import Stop
from groksweep.trainables.tasks.corpus import Corpus
from groksweep.trainables.tasks.token_file import write_tokens


@pytest.fixture
def language(tmp_path, monkeypatch):
    monkeypatch.setenv("GROKSWEEP_CACHE", str(tmp_path))
    corpus = Corpus(data="sha256:" + "0" * 16, tokenizer="sha256:" + "1" * 16, context=8)
    corpus.token_file.parent.mkdir(exist_ok=True)
    with corpus.token_file.open("w+b") as file:
        write_tokens(file, 37, [[n % 37 for n in range(400)]], [[n % 37 for n in range(5, 90)]])
    model = LanguageModel(depth=2, width=32, heads=2, mlp_width=32)
    settings = Settings(task=corpus, model=model, lr=0.01, batch_size=6, grok_accuracy=None)
    return settings.changed({"method": "linear_srip", "evaluate_every": 4})


def test_a_language_model_learns_as_on_a_cpu_and_resumes_to_the_bit(gpu, language):
    def trained(device, until=8, resume=None):
        run = Run(language, 7, resume=resume, device=device)
        run.advance(Stop(8, pause=until))
        return run.checkpoint()

    whole, trail = trained(gpu)
    assert trained(gpu, resume=trained(gpu, until=3)[0])[0] == whole
    ours, on_cpu = ([row["val_loss"] for row in t.rows] for t in (trail, trained("cpu")[1]))
    assert ours[-1] < 0.8 * ours[0]
    assert ours == pytest.approx(on_cpu, rel=0.05)
    assert ours != pytest.approx(on_cpu, rel=1e-6), "a GPU multiplies in bfloat16"


def train(run):
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4)).to(run.device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    average = torch.zeros((), device=run.device)
    for _ in run.steps(model=model, optimizer=optimizer, average=average):
        inputs = torch.randn(16, 4, device=run.device)
        optimizer.zero_grad()
        (loss := (model(inputs) - inputs).square().mean()).backward()
        optimizer.step()
        run.log(loss=average.lerp_(loss.detach(), 0.5), is_on_the_gpu=inputs.is_cuda)


def test_a_loop_that_draws_on_the_gpu_resumes_to_the_bit(gpu):
    settings = LoopSettings(train=train).watching({"fit": Below("loss", 1e-9)}, has_kappa=True)

    def trained(until, resume=None):
        run = LoopRun(settings, 3, device=gpu, resume=resume)
        run.train_to(Stop(8, pause=until), math.inf, lambda: True)
        return run.checkpoint()

    (whole, trail), (cut, first) = trained(8), trained(3)
    resumed, rest = trained(8, cut)
    assert resumed.summary.weights_sha256 == whole.summary.weights_sha256
    assert first.rows + rest.rows == trail.rows
    assert trail.rows[-1]["is_on_the_gpu"] == 1
