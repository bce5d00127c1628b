"""onnxruntime-genai, in batches, or a row at a time with the shared prefix kept."""

import json

import numpy as np

from benchmarks.harness import THREADS


def contender(folder, work, batch):
    """A ``batch`` of None rewinds to the end of the prefix, which works for one row alone."""
    import onnxruntime_genai as genai

    shared, rows = work.token_ids()
    length = work.shared + work.own + work.new

    def set_up():
        config = genai.Config(str(folder))
        decoder = {"session_options": {"intra_op_num_threads": THREADS}}
        config.overlay(json.dumps({"model": {"decoder": decoder}}))
        model = genai.Model(config)

        def start(count):
            options = genai.GeneratorParams(model)
            sizes = {"min_length": length, "max_length": length + 1, "batch_size": count}
            options.set_search_options(do_sample=False, **sizes)
            return genai.Generator(model, options)

        def finish(generator, tokens):
            generator.append_tokens(np.array(tokens, np.int32))
            for _ in range(work.new):
                generator.generate_next_token()
            return [generator.get_sequence(i)[-work.new :].tolist() for i in range(len(tokens))]

        def in_batches():
            parts = (rows[first : first + batch] for first in range(0, len(rows), batch))
            prompts = ([shared + row for row in part] for part in parts)
            return [text for each in prompts for text in finish(start(len(each)), each)]

        def rewinding():
            generator, results = start(1), []
            generator.append_tokens(np.array([shared], np.int32))
            for row in rows:
                results += finish(generator, [row])
                generator.rewind_to(work.shared)
            return results

        return in_batches if batch else rewinding

    return set_up
