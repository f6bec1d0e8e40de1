import numpy as np
import pandas as pd
import pytest

from shoal import Clusterer
from shoal.errors import SettingsError
from shoal.features.terms import MAX_TEXT_CHARS, normalize_text

# Per language: two subjects, and the frames in which both occur.
TEXTS = {
    "English": (("refund", "password"), ("I need a {}", "My {}, please!", "WHERE is the {}?")),
    "Russian": (("возврат", "пароль"), ("Нужен {}", "Где мой {}?", "Помогите, {} не пришёл")),
    "Hindi": (("वापसी", "पासवर्ड"), ("मुझे {} चाहिए", "मेरा {} कहाँ है", "कृपया {} भेजें")),
    "Chinese": (("信用卡退款", "忘记密码"), ("我想问{}的事", "关于{}请回复", "{}怎么办")),
    "Japanese": (("返金", "パスワード"), ("私の{}について", "至急{}をお願い", "{}がわかりません")),
    "Thai": (("คืนเงิน", "รหัสผ่าน"), ("ขอ{}หน่อย", "เรื่อง{}ครับ", "{}ไม่ได้")),
}


def generate_records(subjects, frames, count=600):
    rng = np.random.default_rng(0)
    return [
        {
            "x": 30 * group + rng.normal(),
            "y": 30 * group + rng.normal(),
            "text": frames[rng.integers(len(frames))].format(subjects[group]),
        }
        for group in rng.integers(0, 2, count).tolist()
    ]


def get_keywords(model):
    """Return each cluster's keywords, from left to right."""
    model.flush()
    clusters = sorted(model.clusters, key=lambda cluster: cluster["centre"]["x"])
    return [cluster["keywords"] for cluster in clusters]


@pytest.mark.parametrize("language", TEXTS)
def test_keywords_in_any_script_start_with_the_subject(language):
    subjects, frames = TEXTS[language]
    model = Clusterer(text_field="text")
    model.update(generate_records(subjects, frames))
    assert [keywords[0] for keywords in get_keywords(model)] == list(subjects)


def test_keywords_after_records_leave_the_window_hold_none_of_their_terms():
    model, frames = Clusterer(text_field="text", window=300), TEXTS["English"][1]
    model.update(pd.DataFrame(generate_records(("refund", "password"), frames)))
    assert get_keywords(model) == [["refund"], ["password"]]
    model.update(pd.DataFrame(generate_records(("invoice", "login"), frames)))
    assert get_keywords(model) == [["invoice"], ["login"]]
    assert "refund" not in str(model._pipeline.to_state()["fleet"])


def test_keywords_omit_terms_of_one_record_and_accept_missing_text():
    records = generate_records(("refund", "password"), ["{}"], 200)
    for record, text in zip(records[100:], ["jdoe", None, 5, {"a": 1}, ""], strict=False):
        record["text"] = text
    model = Clusterer(text_field="text")
    assert not model.update(records).rejected
    assert get_keywords(model) == [["refund"], ["password"]]


def test_text_field_with_digits_is_never_a_feature():
    model = Clusterer(text_field="text")
    model.update(generate_records(("404", "500"), ["{}"]))
    assert get_keywords(model) == [["404"], ["500"]]
    assert model.clusters[0]["centre"].keys() == {"x", "y"}
    with pytest.raises(SettingsError, match="cannot also be clustered on"):
        Clusterer(text_field="text", categorical=["text"])


def test_normalize_text_bounds_length_and_unifies_forms():
    assert len(normalize_text("\ufdfa" * 100_000)) <= MAX_TEXT_CHARS
    assert normalize_text(["Can\u2019t", "\uff30\uff24\uff26文件"]) == "can't pdf 文件"
