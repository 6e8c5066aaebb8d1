import json
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from support import CAUSAL, STORY, Case, command, documents, lines_of, released

import wherefore
from wherefore import Model


class Predicting(Case):
    def test_every_task_answers_as_the_command_does(self):
        for name in ("bilstm", "joint", "direction", "spans", "pairs"):
            path, model = released(name) / "input.jsonl", Model(released(name), device="cpu")
            printed = command("predict", released(name), path, "--device", "cpu").stdout
            expected, rows = list(map(json.loads, printed.splitlines())), lines_of(path)
            self.assertEqual(len(expected), len(rows))
            for items in (path, str(path), rows, iter(rows), pd.DataFrame(rows), pd.DataFrame(rows).itertuples(False)):
                self.assertEqual(model.predict(items), expected, f"{name}, {type(items)}")

    def test_strings_and_columns_are_raw_text(self):
        model = Model(released("spans"))
        texts = [CAUSAL, "Ça va 🙂. " + CAUSAL]
        found = model.predict(texts)
        for text, prediction in zip(texts, found, strict=True):
            cause = prediction["relations"][-1]["cause"]
            self.assertEqual(text[cause["start"] : cause["end"]], "the train was delayed")
        frame = pd.DataFrame({"body": texts, "text": 0, "when": pd.Timestamp(0), "other": [object(), pd.NA]})
        frame[["body"]].to_csv(self.folder / "posts.csv", index=False, encoding="utf-16")
        self.assertEqual(model.predict(frame, column="body"), found)
        self.assertEqual([model.predict(frame["body"]), model.predict(np.array(texts))], [found, found])
        from_file = model.predict(self.folder / "posts.csv", column="body")
        self.assertEqual([each["relations"] for each in from_file], [each["relations"] for each in found])
        self.assertEqual(model.predict([]), [])
        self.fails(wherefore.DataError, "no column `post`", model.predict, frame, column="post")
        self.fails(FileNotFoundError, "put a text in a list", model.predict, CAUSAL)
        self.fails(wherefore.DataError, "put a single row in a list", model.predict, {"text": CAUSAL})

    def test_numpy_and_tuples_read_as_lists_do(self):
        model, row = Model(released("bilstm")), documents()[0]
        odd = {"clauses": np.array(row["clauses"]), "emotion": np.int64(row["emotion"]), "causes": tuple(row["causes"])}
        odd["itself"] = odd
        self.assertEqual(model.predict([row | odd]), model.predict([row]))

    def test_pairs_go_on_to_their_conditions(self):
        model, conditional = Model(released("pairs")), Model(released("bilstm"))
        [story] = model.predict([STORY], conditions=conditional)
        [pair] = story["pairs"]
        [alone] = conditional.predict(
            [{"clauses": story["clauses"]} | {key: pair[key] for key in ("emotion", "causes")}]
        )
        self.assertEqual(pair["causal_probability"], alone["probability"])
        self.assertEqual(model.predict([STORY], conditions=released("bilstm")), [story])
        self.fails(
            wherefore.SettingsError, "`conditions` takes a conditional", model.predict, [STORY], conditions=model
        )

    def test_a_bad_item_is_named_and_costs_no_other_its_answer(self):
        model = Model(released("spans"))
        for bad in ({}, None, float("nan"), "\ud800", object(), ["a", "list"]):
            error = self.fails(wherefore.PredictionError, "items[0]", model.predict, [bad, CAUSAL])
            self.assertEqual([error.predictions[0]["line"], error.predictions[1]["causal"]], [1, True])
            self.assertEqual(model.predict([bad, CAUSAL], errors="keep"), error.predictions)
            self.assertEqual(pickle.loads(pickle.dumps(error)).predictions, error.predictions)

    def test_many_items_keep_their_order_and_their_places(self):
        model = Model(released("bilstm"))
        rows = [{key: row[key] for key in ("clauses", "emotion", "causes")} for row in documents()] * 3
        found = model.predict([*rows, {"clauses": []}], errors="keep")
        self.assertEqual([each.get("id") or each["line"] for each in found], list(range(1, len(rows) + 2)))
        self.assertEqual(found[-2]["probability"], model.predict(rows[-1:])[0]["probability"])

    def test_threads_share_a_model(self):
        model, calls = Model(released("joint"), threads=2), [documents()[at : at + 1 + at % 40] for at in range(60)]
        with ThreadPoolExecutor(6) as pool:
            self.assertEqual(list(pool.map(model.predict, calls)), list(map(model.predict, calls)))

    def test_notes_are_warnings_at_the_callers_line(self):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            Model(released("joint")).predict([{"clauses": ["the rain"] * 40, "emotion": 1, "causes": [0]}])
        [note] = caught
        self.assertEqual((note.category, note.filename), (wherefore.Note, __file__))
        self.assertIn("items[0]: to fit in 32 tokens", str(note.message))

    def test_a_notebook_gets_highlights_and_the_text_escaped(self):
        found = Model(released("spans")).predict([{"id": "<i>", "text": f"<b>Tuesday</b>. {CAUSAL}"}] * 21)
        page = found._repr_html_()
        self.assertRegex(page, '<span class="cause"[^>]*>the train was delayed</span>')
        self.assertTrue("&lt;b&gt;" in page and "<b>" not in page and "<i>" not in page and "and 1 more" in page)
        self.assertIn("[cause: the train was delayed]", found[0].explain())
        self.assertEqual(json.loads(json.dumps(found)), pickle.loads(pickle.dumps(found)))

    def test_opening_fails_with_a_type_and_a_keyword(self):
        self.fails(wherefore.DataError, "there is no config.json", Model, self.folder)
        self.fails(wherefore.SettingsError, "`threads` is 0", Model, released("spans"), threads=0)
        self.fails(wherefore.SettingsError, '`device="cpu"`', Model, released("spans"), device="cpu", gpu=0)
        self.fails(wherefore.SettingsError, "`precision` cannot be", Model, released("spans"), precision="f8")
        self.fails(wherefore.DeviceError, "GPU", Model, released("spans"), gpu=99)
