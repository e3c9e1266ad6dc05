"""Texts for tokenizers and models."""

from pathlib import Path

LICENCE = (Path(__file__).parents[2] / "LICENSE").read_text()

PROSE = """The ferry left at 6:45, and by seven the harbour's lights weren't visible. "I'LL wait," she'd said.
Le phare s'éteignit à l'aube ; les pêcheurs, déjà loin, n'y prêtèrent guère attention.
Über den Fluss führt eine 1.250 m lange Brücke, größer als alle anderen in der Straße.
Вчера вечером шёл снег, и дети лепили снеговика во дворе.
今天早上下了很大的雨，所以我们没有去公园。駅の近くに新しいパン屋ができました。
오늘은 날씨가 맑아서 산책을 했습니다. ذهب الطفل إلى المدرسة في الصباح ١٢٣.
बारिश के बाद बच्चे बाहर खेलने गए। วันนี้อากาศดีมาก Το πλοίο έφυγε νωρίς. הרכבת יצאה בזמן.
"""

CODE = """def merge(left, right):
\tout = []  # keeps order
\twhile left and right:
\t\tout.append((left if left[0] <= right[0] else right).pop(0))
\treturn out + left + right\r
\r
template <typename T> auto Sum(const std::vector<T>& v) -> T { return 0x1F + 3.14159e-10; }
SELECT id, COUNT(*) FROM orders WHERE total >= 1234567.89 GROUP BY 1;   <a href="x">&amp;</a>
"""

ODD = [
    "",
    " ",
    "a",
    " leading and trailing  ",
    "a  b   c    d\t\te\n\n\n f \n \r\n\r\n" + " " * 70 + "g" + "\n" * 9,
    "\u00a0\u2003x\u3000 \u180e y\u0085\u2028z\u200b\ufeff\x1c\x00",
    "😀👩‍👩‍👧‍👦🇯🇵👍🏽❤️ a😀b 😀😀 \U0001fae8\U0010ffff",
    "e\u0301 a\u0323\u0307 a\u0307\u0323 \u1100\u1161\u11a8 ﬁ ① Ⅷ ½ ｶﾞ Å ſ'ſ",
    "12345678 ٣٤٥ ²³ 1,000,000.5 a1b22c333",
    "▁already▁marked ▁ <0x41>",
    "<|im_start|>user\nhi<|im_end|> <|endoftext|><|im_ <s> a </s>b<s><s>",
    "x <left> y <right> z word sword words <norm>ﬁ <left><right>  <right>",
]

ALL = [PROSE, CODE, LICENCE, *ODD]
