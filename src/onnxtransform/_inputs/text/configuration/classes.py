"""The closed list of transformers' tokenizer classes, and which of them a model's files choose."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnxtransform._inputs.text.configuration import stages


@dataclass(frozen=True)
class TokenizerClass:
    """The behaviour that a class has in its code. Without ``build``, the file's stages are kept."""

    build: stages.Build | None = None
    model: Mapping[str, Any] = field(default_factory=dict)
    """The kind of its vocabulary, and the options that it sets for that."""
    tokens: Mapping[str, str] = field(default_factory=dict)
    """The special token for each role, unless the settings name another."""
    templates: tuple[str, str] | None = None
    """The templates for one text and a pair. Without them, the file's post-processor is kept."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """These settings hold unless ``tokenizer_config.json`` has them."""
    sets_unknown: bool = False
    """Whether the token for unknown words is that of the settings, whatever the file says."""


def _names(text: str) -> list[str]:
    return text.split()


def _roles(roles: str, tokens: str) -> dict[str, str]:
    return dict(zip(roles.split(), tokens.split(), strict=True))


_BPE = {
    "type": "BPE",
    "dropout": None,
    "unk_token": None,
    "continuing_subword_prefix": "",
    "end_of_word_suffix": "",
    "fuse_unk": False,
    "byte_fallback": False,
    "ignore_merges": False,
}
_FALLBACK_BPE = {**_BPE, "fuse_unk": True, "byte_fallback": True}
_WORDPIECE = {
    "type": "WordPiece",
    "continuing_subword_prefix": "##",
    "max_input_chars_per_word": 100,
}
_UNIGRAM = {"type": "Unigram", "byte_fallback": False}

_BRACKETS = _roles("unk sep pad cls mask", "[UNK] [SEP] [PAD] [CLS] [MASK]")
_ANGLES = _roles("bos eos unk sep pad cls mask", "<s> </s> <unk> </s> <pad> <s> <mask>")
_ENDS = dict.fromkeys(["bos", "eos", "unk"], "<|endoftext|>")
_DEBERTA = {"bos": "[CLS]", "eos": "[SEP]", **_BRACKETS}
_GEMMA = _roles("bos eos unk pad mask", "<bos> <eos> <unk> <pad> <mask>")
_QWEN = dict.fromkeys(["eos", "unk", "pad"], "<|endoftext|>")

_TWO_TYPES = ("cls A sep", "cls A sep B:1 sep:1")
_TWO_SEPARATORS = ("cls A sep", "cls A sep sep B sep")
_TWO_ENDS = ("bos A eos", "bos A eos eos B eos")
_ONE_END = ("A eos", "A eos B eos")
_WITH_TYPES = {"model_input_names": ["input_ids", "token_type_ids", "attention_mask"]}
_LEFT = {"padding_side": "left"}

GENERIC = ("TokenizersBackend", "PreTrained")
PLAIN = TokenizerClass()
BERT = TokenizerClass(stages.bert, _WORDPIECE, _BRACKETS, _TWO_TYPES, _WITH_TYPES, True)
LLAMA = TokenizerClass(
    stages.llama, _FALLBACK_BPE, _roles("bos eos unk", "<s> </s> <unk>"), defaults=_LEFT
)
SIGLIP = TokenizerClass(stages.siglip, _UNIGRAM, _roles("eos unk pad", "</s> <unk> </s>"), _ONE_END)
_ROBERTA = TokenizerClass(stages.gpt2, _BPE, _ANGLES, _TWO_SEPARATORS)
T5 = TokenizerClass(stages.t5, _UNIGRAM, _roles("eos unk pad", "</s> <unk> <pad>"), _ONE_END)
_DPR = replace(BERT, build=stages.dpr)
_UNUSED = {"additional_special_tokens": ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"]}
CLASSES: dict[str, TokenizerClass] = {
    **dict.fromkeys([*GENERIC, "Bloom", "MT5"], PLAIN),
    **dict.fromkeys(_names("Bert Electra LayoutLM Lxmert MobileBert SqueezeBert"), BERT),
    **dict.fromkeys(_names("Roberta Bart LED Longformer Mvp"), _ROBERTA),
    **dict.fromkeys(_names("DPRContextEncoder DPRQuestionEncoder"), _DPR),
    "ConvBert": replace(BERT, build=None, sets_unknown=False),
    "DistilBert": replace(BERT, defaults={}),
    "MPNet": replace(
        BERT, tokens={**_ANGLES, "unk": "[UNK]"}, templates=_TWO_SEPARATORS, defaults={}
    ),
    "GPT2": TokenizerClass(stages.gpt2, _BPE, _ENDS),
    "CodeGen": TokenizerClass(stages.gpt2, _BPE, _ENDS),
    "GPTNeoX": TokenizerClass(
        stages.gpt_neox, _BPE, {**_ENDS, "pad": "<|padding|>"}, ("A", "A B:1")
    ),
    "Deberta": TokenizerClass(stages.gpt2, _BPE, _DEBERTA, _TWO_SEPARATORS, _WITH_TYPES),
    "Qwen2": TokenizerClass(stages.qwen, _BPE, _QWEN),
    "Qwen3_5": TokenizerClass(functools.partial(stages.qwen, marks=r"\p{M}"), _BPE, _QWEN),
    "Cohere": TokenizerClass(
        stages.cohere,
        _BPE,
        _roles(
            "bos eos unk sep pad cls mask",
            "<BOS_TOKEN> <|END_OF_TURN_TOKEN|> <UNK> <SEP> <PAD> <CLS> <MASK_TOKEN>",
        ),
        defaults=_LEFT,
    ),
    "CLIP": TokenizerClass(
        stages.clip,
        {**_BPE, "end_of_word_suffix": "</w>"},
        {"bos": "<|startoftext|>", **_QWEN},
        _TWO_ENDS,
        sets_unknown=True,
    ),
    "Llama": LLAMA,
    "Gemma": TokenizerClass(stages.gemma, _FALLBACK_BPE, _GEMMA, defaults=_LEFT, sets_unknown=True),
    "Siglip2": TokenizerClass(
        stages.siglip2, _FALLBACK_BPE, _GEMMA, defaults=_LEFT, sets_unknown=True
    ),
    "Siglip": SIGLIP,
    "XLMRoberta": TokenizerClass(stages.xlm_roberta, _UNIGRAM, _ANGLES, _TWO_ENDS),
    "Camembert": TokenizerClass(stages.xlm_roberta, _UNIGRAM, _ANGLES, _TWO_ENDS, _UNUSED, True),
    "T5": T5,
    "Albert": TokenizerClass(
        stages.albert, _UNIGRAM, {**_DEBERTA, "unk": "<unk>", "pad": "<pad>"}, _TWO_TYPES
    ),
    "DebertaV2": TokenizerClass(
        stages.deberta_v2, _UNIGRAM, _DEBERTA, _TWO_TYPES, _WITH_TYPES, True
    ),
}

# The class for each model_type, where the files name none.
_MODEL_TYPES = {
    "Albert": "albert yoso",
    "Bart": "florence2",
    "Bert": """align bark bert blip bros chinese_clip convbert distilbert electra ernie flava
        git grounding-dino layoutlm megatron-bert mm-grounding-dino nezha nomic_bert qdqbert
        realm retribert squeezebert tvp vilt visual_bert""",
    "CLIP": """aimv2 clip clipseg groupvit omdet-turbo oneformer owlv2 owlvit sam3 sam3_video
        xclip""",
    "Camembert": "camembert",
    "Cohere": "aya_vision cohere cohere2",
    "DPRQuestionEncoder": "dpr",
    "Deberta": "deberta",
    "DebertaV2": "deberta-v2",
    "GPT2": """blip-2 codegen dbrx emu3 gpt2 gpt_neo gptj instructblip instructblipvideo jais2
        opt phi starcoder2""",
    "GPTNeoX": "falcon_mamba gpt_neox mamba mamba2 mpt olmo olmoe rwkv xlstm",
    "Gemma": """diffusion_gemma gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text
        recurrent_gemma shieldgemma2 t5gemma zaya""",
    "LED": "led",
    "Llama": "idefics idefics2",
    "Lxmert": "lxmert",
    "MPNet": "mpnet",
    "MobileBert": "mobilebert",
    "Mvp": "mvp",
    "Qwen2": """audioflamingo3 colqwen2 cosmos3_omni dots3_note fun_asr_nano hunyuan_vl
        internvl lighton_ocr llava_onevision1_5 moss_transcribe_diarize ovis2 qianfan_ocr
        qwen2_5_omni qwen2_5_vl qwen2_audio qwen2_moe qwen2_vl qwen3 qwen3_asr qwen3_moe
        qwen3_next qwen3_omni_moe qwen3_vl qwen3_vl_moe vibevoice""",
    "Qwen3_5": "qwen3_5_text qwen4 qwen4_moe qwen4_moe_text qwen4_text",
    "Roberta": """bart bridgetower clap data2vec-text ibert lilt longformer mega mra roberta
        roberta-prelayernorm""",
    "Siglip": "siglip",
    "T5": "mt5 musicgen musicgen_melody switch_transformers t5",
    "XLMRoberta": "gte jina_embeddings_v3 metaclip_2 trocr xlm-roberta xmod",
}
# For these values of model_type, transformers does not believe the class that the files name.
_OVERRULED = {
    "GPT2": "hyperclovax_vision_v2",
    "Qwen2": "qwen2",
    "Qwen3_5": "qwen3_5 qwen3_5_moe qwen3_5_moe_text qwen4_exp",
    "Siglip2": "siglip2",
    "TokenizersBackend": """EvollaModel arctic aria beam bigbird_pegasus canary chatlm
        cohere_asr ernie4_5 ernie4_5_moe flex_olmo fuyu glm glm4 glm4_moe glm4_moe_lite glm4v
        glm4v_moe glm_image glmasr got_ocr2 gpt_bigcode gradium_phonon_tts granite granitemoe
        granitemoehybrid granitemoeshared h2ovl_chat hyperclovax hyperclovax_vlm internlm2
        internlm3 iquestcoder jamba kimi_k25 kimi_linear kosmos-2 llava llava_next
        mimo_v2_flash minicpm3 minicpm_ocr minicpmv minicpmv4_6 minicpmv4_7 minimax_m2
        ministral ministral3 mistral mistral3 mistral_large4 mixtral modernbert
        modernbert-decoder molmo molmo2 nemo_speechlm nemotron nvfp4 nystromformer olmo2 olmo3
        olmo_hybrid omniasr opencua openvla paddleocr_vl pegasus_x persimmon phi3 phi3_v
        phimoe pix2struct pixtral pocket_tts smolvlm stablelm step3_vl umt5 vipllava voxtral
        voxtral_realtime xlm-roberta-xl""",
}
# These have classes of their own, which are not implemented.
_OTHER_MODEL_TYPES = _names(
    """barthez bartpho bert-generation bert-japanese bertweet big_bird biogpt blenderbot
        blenderbot-small byt5 canine clvp code_llama cpm cpmant ctrl data2vec-audio dia ergo
        esm esmc esmfold2 fastspeech2_conformer flaubert fnet fsmt funnel gpt-sw3
        gpt_neox_japanese granite_speech5_ctc herbert hubert lasr_ctc lasr_encoder layoutlmv2
        layoutlmv3 layoutxlm luke m2m_100 marian markuplm mbart mbart50 mgp-str mluke myt5
        nemotron3_5_asr nemotron_asr_streaming nllb nllb-moe nougat omniasr_ctc openai-gpt
        parakeet_ctc parakeet_rnnt parakeet_tdt pegasus perceiver phobert plbart pp_formulanet
        prophetnet rag reformer rembert roc_bert roformer seamless_m4t seamless_m4t_v2
        speech_to_text speecht5 splinter tapas tipsv2 udop unispeech unispeech-sat videoprism
        vits wav2vec2 wav2vec2-bert wav2vec2-conformer wav2vec2_phoneme whisper xglm xlm xlnet"""
)


def class_name(named: Any, model_type: Any) -> str | None:
    """Choose as AutoTokenizer does, and leave off the name's ending. It may be unknown."""
    for name, model_types in _OVERRULED.items():
        if model_type in model_types.split():
            return name
    if named:
        return str(named).removesuffix("Fast").removesuffix("Tokenizer")
    if model_type in _OTHER_MODEL_TYPES:
        return str(model_type)
    return next((name for name, types in _MODEL_TYPES.items() if model_type in types.split()), None)
