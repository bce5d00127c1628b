"""llama.cpp through its C interface, with the shared prefix computed once.

pip builds llama-cpp-python for this processor.
"""

import ctypes

import numpy as np

from benchmarks.harness import THREADS

_BATCH_TOKENS = 2048


class Context:
    """Generates for ``live`` rows at a time. The last sequence holds the prefix."""

    def __init__(self, path, tokens, live, flash):
        import llama_cpp

        self._c, self._live = llama_cpp, live
        self._silence = llama_cpp.llama_log_callback(lambda *_: None)
        llama_cpp.llama_log_set(self._silence, None)
        llama_cpp.llama_backend_init()
        defaults = llama_cpp.llama_model_default_params()
        model = llama_cpp.llama_model_load_from_file(bytes(path), defaults)
        self._words = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
        options = llama_cpp.llama_context_default_params()
        options.n_ctx, options.n_batch, options.n_seq_max = tokens, _BATCH_TOKENS, live + 1
        options.n_threads = options.n_threads_batch = THREADS
        options.kv_unified, options.flash_attn_type = True, int(flash)
        self._context = llama_cpp.llama_init_from_model(model, options)
        self._batch = llama_cpp.llama_batch_init(_BATCH_TOKENS, 0, 1)

    def _best_after(self, chunks, start):
        """Add each sequence's tokens at one position, and give its likeliest next token."""
        batch, count, lasts = self._batch, 0, []
        for sequence, tokens in chunks:
            for place, token in enumerate(tokens, start):
                batch.token[count], batch.pos[count] = token, place
                batch.n_seq_id[count], batch.seq_id[count][0] = 1, sequence
                batch.logits[count] = place == start + len(tokens) - 1
                count += 1
            lasts.append(count - 1)
        batch.n_tokens = count
        if self._c.llama_decode(self._context, batch):
            raise RuntimeError("llama.cpp could not decode")
        row = ctypes.c_float * self._words
        logits = (self._c.llama_get_logits_ith(self._context, each) for each in lasts)
        starts = (ctypes.addressof(each.contents) for each in logits)
        return [int(np.frombuffer(row.from_address(each), np.float32).argmax()) for each in starts]

    def generate(self, shared, rows, new):
        """``rows`` is a list of each row's own tokens, all of one length."""
        c, memory, results = self._c, self._c.llama_get_memory(self._context), []
        c.llama_memory_clear(memory, False)
        if shared:
            self._best_after([(self._live, shared)], 0)
        for first in range(0, len(rows), self._live):
            chunks, place, written = rows[first : first + self._live], len(shared), []
            for sequence in range(len(chunks)):
                c.llama_memory_seq_rm(memory, sequence, -1, -1)
                c.llama_memory_seq_cp(memory, self._live, sequence, -1, -1)
            for _ in range(new):
                written.append(self._best_after(enumerate(chunks), place))
                chunks, place = [[token] for token in written[-1]], place + len(chunks[0])
            results += np.transpose(written).tolist()
        return results


def contender(path, work, live, flash):
    shared, rows = work.token_ids()

    def set_up():
        context = Context(path, work.shared + live * (work.own + work.new), live, flash)
        return lambda: context.generate(shared, rows, work.new)

    return set_up
