import importlib.util
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import unittest
import warnings

from support import CAUSAL, COMMAND, SMALL, STORY, Case, documents, released, script

import wherefore

INHERITED = {}
ENDLESS = "conditional --data demo --hidden 6 --embedding-size 8 --epochs 100000 --device cpu"
TRAIN_ENDLESSLY = """
import sys, wherefore
wherefore.train("conditional", "demo", out=sys.argv[1], hidden=6, embedding_size=8, epochs=100000, device="cpu")
"""
BESIDE_PYTORCH = """
import sys, importlib, tempfile
torch, wherefore = map({name: importlib.import_module(name) for name in sys.argv[2:]}.get, ("torch", "wherefore"))
import transformers
model = wherefore.Model(sys.argv[1])
assert (torch.ones(300, 300) @ torch.ones(300, 300)).min() == 300
assert len(model.predict([{"clauses": ["rain", "sad"], "emotion": 1, "causes": [0]}])) == 1
assert torch.tensor(1e-40) * 2 > 0, "denormals are still on"
with tempfile.TemporaryDirectory() as out:
    model.export_encoder(out)
    encoder, report = transformers.AutoModel.from_pretrained(out, output_loading_info=True)
    assert not report["unexpected_keys"] and all("pooler" in name for name in report["missing_keys"]), report
    encoder(**transformers.AutoTokenizer.from_pretrained(out)("the rain", return_tensors="pt"))
"""


def use_everything(folder):
    spans, pairs = INHERITED["spans"], wherefore.Model(released("pairs"))
    trained = wherefore.train("conditional", documents()[:60], out=folder, max_steps=2, **SMALL)
    answers = [spans.predict([CAUSAL] * 300), spans.predict([CAUSAL]), pairs.predict([STORY] * 3)]
    return answers, spans.evaluate("demo"), trained["test"]


def predict_with(model):
    return model.predict([CAUSAL])


class Processes(Case):
    def test_a_forked_process_does_all_that_its_parent_did(self):
        INHERITED["spans"] = wherefore.Model(released("spans"))
        expected = use_everything(self.folder / "parent")
        warnings.simplefilter("ignore", DeprecationWarning)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            self.assertEqual(pool.apply_async(use_everything, [self.folder / "child"]).get(60), expected)

    def test_a_model_is_pickled_as_its_folder_unless_that_has_changed(self):
        model = wherefore.Model(shutil.copytree(released("spans"), self.folder / "run"))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            self.assertEqual(pool.apply_async(predict_with, [model]).get(60), predict_with(model))
            os.utime(self.folder / "run/model.safetensors", (0, 0))
            self.fails(wherefore.DataError, "has been replaced", pool.apply_async(predict_with, [model]).get, 60)

    def test_ctrl_c_leaves_a_checkpoint_in_a_program_and_in_the_command(self):
        starts = {
            "program": [sys.executable, "-c", TRAIN_ENDLESSLY],
            "command": [COMMAND, "train", *ENDLESS.split(), "--out"],
        }
        for name, words in starts.items():
            default_handler = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
            words = [*words, self.folder / name]
            with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, preexec_fn=default_handler) as process:
                next(line for line in process.stderr if line.startswith("epoch"))
                process.send_signal(signal.SIGINT)
                said = process.stderr.read()
            self.assertEqual(process.returncode, -signal.SIGINT, said)
            self.assertTrue((self.folder / name / "checkpoint.bin").exists())
            self.assertIn("`resume`" if name == "program" else "`--resume`", said)

    def test_the_gil_is_free_while_it_waits(self):
        # The engine can read this pipe only if Python goes on to write it.
        os.mkfifo(pipe := self.folder / "pipe")
        writer = threading.Timer(0.1, pipe.write_text, [CAUSAL])
        writer.start()
        self.assertTrue(wherefore.Model(released("spans")).predict(pipe)[0]["causal"])

    @unittest.skipUnless(importlib.util.find_spec("transformers"), "needs PyTorch and transformers")
    def test_pytorch_may_come_first_or_last_and_opens_an_exported_encoder(self):
        for order in (("torch", "wherefore"), ("wherefore", "torch")):
            finished = script(BESIDE_PYTORCH, released("joint"), *order)
            self.assertEqual(finished.returncode, 0, finished.stderr)
