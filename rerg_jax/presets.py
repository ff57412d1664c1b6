"""Every setting with its default, which is the `base` preset, and what the other presets change."""

from typing import Any


def _training(**changes: Any) -> dict[str, Any]:
    """The settings of one run of the training loop."""
    return {
        "epochs": 10.0,
        "min_steps": 0,  # small data sets go round more often than `epochs`
        "max_steps": 1_000_000,
        "batch_size": 32,  # global
        "optimizer": "adamw",  # adamw, adam (weight decay as an L2 term) or sgd (momentum 0.9)
        "learning_rate": 1e-3,
        "schedule": "cosine",  # cosine or constant
        "warmup": 0.05,  # share of the steps
        "weight_decay": 0.0,
        "clip_norm": 1.0,  # 0 turns clipping off
        "evaluations": 10,  # times that dev is scored and a checkpoint written
        "patience": 0,  # evaluations without a new best before stopping; 0 never stops early
    } | changes


BASE: dict[str, Any] = {
    "stage": "",
    "preset": "",
    "seed": 0,
    "precision": "auto",  # of matrix products: float32, bfloat16, or auto for bfloat16 where it is native
    "data": {
        "path": "",  # "" is the built-in sample
        "public": False,  # no dialogue holds anybody's personal details
        "use_facts": True,  # the model sees look-up results
        "roles": True,  # a case's values are filled in from the new conversation
        "stateless_share": 0.2,  # of the dialogues, which are also learned with their states withheld
        "csv": {  # a help-desk export's column and role names; each takes several, separated by commas
            "dialogue": "conversation_id,dialogue_id,ticket_id,conversation,dialogue,ticket",
            "role": "role,author_role,author_type,sender_type,speaker,sender",
            "content": "content,message,text,body",
            "order": "",  # a column to sort each dialogue's messages by; "" keeps the file's order
            "internal": "internal,is_internal,private,is_private",  # if there, true marks a note by any role
            "public": "public,is_public",  # likewise, but false marks a note
            "user_roles": "user,customer,client,end-user,requester,visitor",
            "assistant_roles": "assistant,agent,support,operator",
        },
    },
    "text": {
        "model": "sentence-transformers/all-MiniLM-L6-v2",  # hub name or folder; "" is a small random BERT
        "max_tokens": 64,
        "dropout": 0.1,
        "temperature": 0.05,
        "rematerialize": False,  # saves memory in training by computing each layer twice
        "dev_size": 128,  # dev texts that are scored
        "train": _training(epochs=1.0, max_steps=12, learning_rate=2e-5, warmup=0.1, evaluations=2),
    },
    "moco": {
        "model": "microsoft/resnet-50",  # hub name or folder; "" is a tiny random ResNet
        "folder": "",  # more pictures to learn from, without labels
        "image_size": 224,  # of the pictures that are embedded
        "view_size": 128,  # of the augmented views in training
        "pooled_stages": 2,  # how many of the ResNet's last stages make up a picture's vector
        "frozen_stages": 3,
        "batch_norm_groups": 0,  # 0 keeps the published statistics
        "color_strength": 0.25,  # 1 is MoCo-v2's, which teaches that red and green peppers are the same
        "projection_width": 128,
        "queue_size": 1024,
        "momentum": 0.99,
        "temperature": 0.2,
        "rematerialize": False,
        "dev_size": 64,
        "train": _training(epochs=2.0, max_steps=40, learning_rate=2e-5, warmup=0.1, evaluations=2),
    },
    "retrieval": {
        "finetune": False,  # train BERT and the ResNet with the head
        "width": 256,
        "hidden": 512,
        "dropout": 0.2,
        "skip": True,  # a linear path beside the MLP
        "use_question": True,  # read the last user message apart from the context
        "context_layers": 1,  # of BERT that read the context; 0 is all, which the question always gets
        "max_terms": 80,  # symbolic features of a context; 0 reads none
        "term_buckets": 16384,
        "term_width": 64,
        "positives": 5,  # mined for each case
        "margin": 0.1,
        "softness": 0.1,  # temperature of a smooth hardest negative and hinge; 0 is Eq. 3 as printed
        "visual_weight": 0.1,  # λ₁
        "triplet_weight": 10.0,  # λ₂; the smooth triplet loss shrinks with `softness`
        "dev_size": 2048,
        "train": _training(epochs=8.0, min_steps=200, max_steps=600, batch_size=256, weight_decay=0.01),
    },
    "ranking": {
        "rerank": True,  # False ranks by the dense score alone
        "dense_candidates": 32,
        "lexical_candidates": 24,
        "posting_budget": 20_000,  # bounds the work of one lexical search; 0 is exact
        "folds": 3,  # for out-of-fold rankings of the training cases
        "recall_weight": 0.6,  # in the overlap that is predicted; 0.5 is F1, and more prefers longer replies
        "hidden": 128,
        "dropout": 0.1,
        "train": _training(
            epochs=4.0, min_steps=600, max_steps=1200, batch_size=64, learning_rate=3e-3, weight_decay=0.05
        ),
    },
    "reuse": {
        "decoder": "",  # your own, from `register_decoder`
        "seed": 0,  # added to `seed`, so that the decoder can be trained again over the same retriever
        "cases": 5,  # K
        "embedding": 128,
        "width": 192,
        "vertical": True,  # copy from the context
        "horizontal": True,  # copy from the cases
        "matching": True,  # dot-product attention that knows what has been written; False is section 3.3.1 as printed
        "compare_contexts": False,  # γ compares the context with each case's context, instead of with its reply
        "dropout": 0.1,
        "word_dropout": 0.05,
        "context_length": 112,  # tokens
        "reply_length": 80,
        "sizes": 3,  # padded shapes, from 1 to 3: fewer compile sooner, more run faster
        "min_dialogues": 3,  # that must use a word for it to enter the vocabulary
        "max_vocabulary": 8000,
        "train": _training(
            epochs=6.0, min_steps=600, max_steps=20_000, learning_rate=3e-3, weight_decay=0.05, clip_norm=30.0
        ),
    },
    "decode": {
        "search": "sample",  # greedy, sample or beam
        "lines": 16,  # samples, or the beam's width
        "temperature": 1.0,
        "cutoff": 0.05,  # no word is sampled that is less than this times as likely as the best
        "length_penalty": 1.0,  # of beam search
        "consensus": True,  # choose among the lines and the cases by expected overlap; False takes the first line
        "revise": True,  # check and mend each candidate's facts
        "fall_back": True,  # when the question is unlike every case's
        "fallback": "Sorry, I can't help with that.",
        "correction_similarity": 0.5,  # how like a corrected question another must be to get its answer
        "pictures": 5,  # the most that are sent with a reply
        "pictures_follow_reply": True,  # False is Σ γₖ qₖ as printed, and sends pictures whenever a case has one
        "batch_size": 0,  # for each device; 0 is 4 on a CPU and 64 elsewhere
        "cache_megabytes": 512,  # of encoded cases
    },
    "eval": {
        "split": "test",
        "path": "",  # other data to score
        "system": "rerg",  # nearest replies with the top case and no decoder
        "use_state": True,
        "protocol": "store",  # pool (the paper's 500) and oracle (the five most similar replies) leak the answer
        "compare_retrievers": False,  # write the paper's Table 2 instead of scoring replies
    },
    "input": "",  # the file for respond and add
    "replace": False,  # add may replace a stored dialogue that has other content
    "ids": "",  # for remove and cases, separated by commas
    "cases": {"query": "", "origin": "", "limit": 0, "export": ""},
    "chat": {"host": "127.0.0.1", "port": 7860},
    "experiments": {
        "tables": "1,2,3,4",  # to measure; "" only writes the tables again from the rows that are done
        "models": "",  # measure only the rows of these, such as "k2,k5"; "" is all
        "max_steps": 0,  # a cap on every decoder's training; 0 is none
        "split": "test",
        "resamples": 1000,  # of dialogues, for the intervals
        "holdout": "",  # Table 4's file; "" is holdout.json in the data's folder, or else names picked by hash
    },
    "blind": {
        "ours": "",  # two prediction files make a sheet
        "theirs": "",
        "split": "test",
        "turns": 100,
        "output": "blind_sheet.csv",  # the sheet
        "sheets": "",  # filled sheets, separated by commas, make the chart
    },
    "benchmark": {
        "sweep": True,  # over each of the next four, separated by commas, with the others at their usual values
        "batches": "1,8,64",
        "cases": "2,5,10",
        "lengths": "10,20,40",
        "beams": "2,4,8",
        "seconds": 2.0,  # spent on each timing, which also runs at least five times
        "trace": False,  # write a profiler trace
    },
    "scaling": {
        "devices": "",  # "" is 1, 2, 4 and so on
        "batches": "32,128",  # for each device
        "widths": "192,384",
        "steps": 20,
    },
}

PAPER: dict[str, Any] = {
    "data.use_facts": False,
    "data.roles": False,
    "data.stateless_share": 0.0,
    "text.model": "google-bert/bert-base-uncased",
    "text.max_tokens": 128,
    "text.rematerialize": True,
    "text.dev_size": 2048,
    "text.train.epochs": 50.0,
    "text.train.max_steps": 1_000_000,
    "text.train.batch_size": 64,
    "text.train.learning_rate": 3e-5,
    "text.train.warmup": 0.0,
    "text.train.evaluations": 50,
    "moco.view_size": 224,
    "moco.pooled_stages": 1,
    "moco.frozen_stages": 0,
    "moco.batch_norm_groups": 4,
    "moco.color_strength": 1.0,
    "moco.queue_size": 16384,
    "moco.momentum": 0.999,
    "moco.rematerialize": True,
    "moco.dev_size": 2048,
    "moco.train.epochs": 200.0,
    "moco.train.max_steps": 1_000_000,
    "moco.train.batch_size": 128,
    "moco.train.optimizer": "sgd",
    "moco.train.learning_rate": 0.03,
    "moco.train.warmup": 0.0,
    "moco.train.weight_decay": 1e-4,
    "moco.train.clip_norm": 0.0,
    "moco.train.evaluations": 50,
    "retrieval.finetune": True,
    "retrieval.dropout": 0.0,
    "retrieval.skip": False,
    "retrieval.use_question": False,
    "retrieval.context_layers": 0,
    "retrieval.max_terms": 0,
    "retrieval.margin": 1.5,
    "retrieval.softness": 0.0,
    "retrieval.visual_weight": 1.0,
    "retrieval.triplet_weight": 1.0,
    "retrieval.train.epochs": 10.0,
    "retrieval.train.min_steps": 0,
    "retrieval.train.max_steps": 1_000_000,
    "retrieval.train.batch_size": 32,
    "retrieval.train.optimizer": "adam",
    "retrieval.train.learning_rate": 3e-6,
    "retrieval.train.warmup": 0.0,
    "retrieval.train.weight_decay": 1e-8,
    "ranking.rerank": False,
    "reuse.embedding": 100,
    "reuse.width": 300,
    "reuse.matching": False,
    "reuse.compare_contexts": True,
    "reuse.dropout": 0.0,
    "reuse.word_dropout": 0.0,
    "reuse.train.epochs": 30.0,
    "reuse.train.min_steps": 0,
    "reuse.train.max_steps": 1_000_000,
    "reuse.train.optimizer": "adam",
    "reuse.train.learning_rate": 1e-3,
    "reuse.train.schedule": "constant",
    "reuse.train.warmup": 0.0,
    "reuse.train.weight_decay": 1e-5,
    "reuse.train.evaluations": 30,
    "reuse.train.patience": 3,
    "decode.search": "greedy",
    "decode.consensus": False,
    "decode.revise": False,
    "decode.fall_back": False,
    "decode.pictures_follow_reply": False,
}

TINY: dict[str, Any] = {
    "text.model": "",
    "text.max_tokens": 32,
    "text.dev_size": 32,
    "text.train.max_steps": 4,
    "text.train.evaluations": 1,
    "moco.model": "",
    "moco.image_size": 32,
    "moco.view_size": 32,
    "moco.frozen_stages": 0,
    "moco.projection_width": 16,
    "moco.queue_size": 64,
    "moco.dev_size": 16,
    "moco.train.batch_size": 16,
    "moco.train.max_steps": 4,
    "moco.train.evaluations": 1,
    "retrieval.width": 64,
    "retrieval.hidden": 64,
    "retrieval.term_buckets": 2048,
    "retrieval.term_width": 32,
    "retrieval.dev_size": 256,
    "retrieval.train.batch_size": 64,
    "retrieval.train.min_steps": 150,
    "retrieval.train.max_steps": 150,
    "retrieval.train.learning_rate": 5e-3,
    "retrieval.train.evaluations": 3,
    "ranking.dense_candidates": 12,
    "ranking.lexical_candidates": 8,
    "ranking.folds": 1,
    "ranking.hidden": 32,
    "ranking.train.min_steps": 200,
    "ranking.train.max_steps": 200,
    "ranking.train.evaluations": 2,
    "reuse.cases": 3,
    "reuse.embedding": 32,
    "reuse.width": 48,
    "reuse.context_length": 64,
    "reuse.reply_length": 24,
    "reuse.sizes": 1,
    "reuse.train.batch_size": 16,
    "reuse.train.min_steps": 300,
    "reuse.train.max_steps": 300,
    "reuse.train.learning_rate": 1e-2,
    "reuse.train.evaluations": 2,
    "decode.lines": 4,
    "scaling.batches": "8",
    "scaling.widths": "48",
    "scaling.steps": 5,
}

PRESETS = {"base": {}, "paper": PAPER, "tiny": TINY}
