import contextlib
import io
import json
import threading

import pandas as pd
from support import BERT, CAUSAL, QUIET, SMALL, Case, command, documents, lines_of, released

import wherefore


class StopError(Exception):
    pass


class Training(Case):
    def test_rows_in_memory_train_the_model_that_the_command_does(self):
        rows, path = documents()[:60], self.folder / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        flags = "--hidden 6 --embedding-size 8 --batch-size 8 --max-steps 3 --no-mask --device cpu --precision f32"
        command("train", "conditional", "--data", path, "--out", self.folder / "shell", *flags.split(), check=True)
        for name, data in {"path": path, "dicts": rows, "frame": pd.DataFrame(rows)}.items():
            out = self.folder / name
            metrics = wherefore.train("conditional", data=data, out=out, max_steps=3, no_mask=True, **SMALL)
            self.assertEqual(metrics, json.loads((out / "metrics.json").read_text()))
            weights = [(each / "model.safetensors").read_bytes() for each in (out, self.folder / "shell")]
            self.assertEqual(*weights)
            self.assertTrue((out / "report.html").exists())
            self.assertEqual("data =" in (out / "settings.toml").read_text(), name == "path")

    def test_every_task_stops_with_a_checkpoint_and_resumes_to_the_same_weights(self):
        def stop(event):
            raise StopError

        sources = {"direction": lines_of(released("unfinished-direction") / "input.jsonl"), "spans": "demo"}
        for task in ("conditional", "direction", "pairs", "spans"):
            options = QUIET | {"data": sources.get(task, documents()[:60]), "encoder": BERT, "batch_size": 2}
            options |= {"epochs": 1000, "max_steps": 1200}
            whole, broken = self.folder / task, self.folder / f"{task}-broken"
            wherefore.train(task, out=whole, **options)
            with self.assertRaises(StopError):
                wherefore.train(task, out=broken, **options | {"progress": stop})
            self.assertEqual([(broken / name).exists() for name in ("checkpoint.bin", "config.json")], [True, False])
            wherefore.train(task, out=broken, resume=True, **options)
            self.assertEqual(*((each / "model.safetensors").read_bytes() for each in (whole, broken)))
            self.assertEqual(wherefore.Model(broken).task, task)

    def test_progress_goes_to_a_callback_on_this_thread_or_to_a_bar(self):
        events, options = [], SMALL | {"data": documents()[:60], "out": self.folder, "epochs": 2, "overwrite": True}
        wherefore.train(
            "conditional", **options | {"progress": lambda event: events.append((threading.get_ident(), event))}
        )
        self.assertEqual({thread for thread, _ in events}, {threading.get_ident()})
        self.assertEqual([event["epoch"] for _, event in events if event["event"] == "epoch"], [1, 2])
        last = [event for _, event in events if event["event"] == "progress"][-1]
        self.assertEqual(last["step"], last["steps"])
        for progress in (True, False):
            with contextlib.redirect_stderr(io.StringIO()) as shown:
                wherefore.train("conditional", **options | {"progress": progress})
            self.assertEqual(f"{'#' * 20} {last['steps']}/{last['steps']}" in shown.getvalue(), progress)

    def test_errors_name_keywords_and_rows(self):
        def fails(kind, phrase, **options):
            usual = SMALL | {"data": documents()[:60], "out": self.folder / "run", "max_steps": 1}
            return self.fails(kind, phrase, wherefore.train, "conditional", **usual | options)

        fails(wherefore.SettingsError, "`max_step` is not an option", max_step=1)
        fails(wherefore.SettingsError, "invalid value 'many' for `epochs`", epochs="many")
        fails(wherefore.SettingsError, "`learning_rate` is -1", learning_rate=-1)
        fails(wherefore.SettingsError, '`max_length` is for `context="joint"`', max_length=64)
        fails(wherefore.SettingsError, "`out`", out=None)
        fails(wherefore.SettingsError, "`epochs` must be", epochs=[1])
        fails(wherefore.NumericalError, "`learning_rate`", learning_rate=1e37, max_steps=9)
        self.assertEqual(fails(wherefore.DataError, "dev[1]: ", dev=[documents()[70], {"clauses": 3}]).line, 2)
        self.assertEqual(fails(FileNotFoundError, "absent.jsonl", data="absent.jsonl").path, "absent.jsonl")
        self.fails(wherefore.SettingsError, "`tags` is none of", wherefore.train, "tags", "demo", out=self.folder)

    def test_options_are_the_commands(self):
        shown = command("train", "pairs", "--help").stdout
        for keyword, text in wherefore.options("pairs").items():
            self.assertIn(f"--{keyword.replace('_', '-')}", shown)
            self.assertNotIn("--", text)
        self.assertIn("[default: 4]", wherefore.options("pairs")["batch_size"])


class Others(Case):
    def test_evaluating_gives_what_the_command_prints(self):
        printed = json.loads(command("eval", released("spans"), "demo", "--device", "cpu").stdout)
        self.assertEqual(wherefore.evaluate(released("spans"), "demo", device="cpu"), printed)
        rows = [{"text": CAUSAL, "cause": "the train was delayed", "effect": "Mia was late"}]
        self.assertEqual(wherefore.Model(released("spans")).evaluate(rows)["span_f1"], 1)

    def test_converting_and_sampling_count_what_they_write(self):
        with self.assertWarnsRegex(wherefore.Note, r"skipped data\[5\]"):
            counts = wherefore.convert("ecpe", [*documents()[:5], {"clauses": 3}], out=self.folder / "five.jsonl")
        self.assertEqual(
            (counts, lines_of(self.folder / "five.jsonl")), ({"written": 5, "skipped": 1}, documents()[:5])
        )
        counts = wherefore.sample(documents()[:40], out=self.folder / "samples.jsonl", n=1)
        self.assertEqual(counts["written"], len(lines_of(self.folder / "samples.jsonl")))

    def test_an_encoder_is_exported(self):
        wherefore.Model(released("joint")).export_encoder(self.folder)
        self.assertEqual(json.loads((self.folder / "config.json").read_text())["model_type"], "albert")
        self.fails(
            wherefore.DataError, "choose another `out`", wherefore.export_encoder, released("joint"), self.folder
        )

    def test_doctor_and_the_command_agree(self):
        self.assertEqual(wherefore.doctor(), json.loads(command("doctor", "--json").stdout))
        self.assertEqual(command("--version").stdout, f"wherefore {wherefore.__version__}\n")
        self.assertEqual([command("predict", self.folder, "-").returncode, command("frown").returncode], [1, 2])
