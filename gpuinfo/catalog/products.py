"""Products, as data. A new board is one line in one of these tables.

Names follow "AMD ". They are spelled as libdrm and the Go labeller spell them, since selectors match on them.
"""

from typing import NamedTuple

from gpuinfo.records import BoardType


class Instinct(NamedTuple):
    name: str
    board_type: BoardType | None = None
    xcc_count: int | None = None


# Ids that are an Instinct at any revision. A virtual function has no board, and may get only some XCCs.
INSTINCT = {
    "7388": Instinct("Instinct MI100", "cem"),
    "738c": Instinct("Instinct MI100", "cem"),
    "738e": Instinct("Instinct MI100", "cem"),
    "7390": Instinct("Instinct MI100 VF"),
    "7408": Instinct("Instinct MI250X", "oam"),
    "740c": Instinct("Instinct MI250X / MI250", "oam"),
    "740f": Instinct("Instinct MI210", "cem"),
    "7410": Instinct("Instinct MI210 VF"),
    "74a0": Instinct("Instinct MI300A", None, 6),
    "74b4": Instinct("Instinct MI300A VF"),
    "74a1": Instinct("Instinct MI300X", "oam", 8),
    "74b5": Instinct("Instinct MI300X VF"),
    "74a9": Instinct("Instinct MI300X HF", "oam", 8),
    "74bd": Instinct("Instinct MI300X HF"),
    "74a2": Instinct("Instinct MI308X", "oam", 4),
    "74b6": Instinct("Instinct MI308X"),
    "74a8": Instinct("Instinct MI308X HF", "oam", 4),
    "74bc": Instinct("Instinct MI308X HF VF"),
    "74a5": Instinct("Instinct MI325X", "oam", 8),
    "74b9": Instinct("Instinct MI325X VF"),
    "75a0": Instinct("Instinct MI350X", "oam", 8),
    "75b0": Instinct("Instinct MI350X VF"),
    "75a8": Instinct("Instinct MI350P", "cem", 4),
    "75b8": Instinct("Instinct MI350P VF"),
    "75a3": Instinct("Instinct MI355X", "oam", 8),
    "75b3": Instinct("Instinct MI355X VF"),
    "75a2": Instinct("Instinct MI358X", "oam", 8),
    "75b2": Instinct("Instinct MI358X VF"),
    "75c1": Instinct("Instinct MI450"),
}

# In a guest, only its id marks a virtual function.
VIRTUAL_FUNCTION_IDS = "686c 7362 7390 73ae 7410 7461 74b0-74bf 75b0-75bf"

# Models that share a name, by their CU counts.
MODELS_BY_CU_COUNT = {
    "AMD Instinct MI60 / MI50": {60: "MI50", 64: "MI60"},
    "AMD Instinct MI250X / MI250": {104: "MI250", 110: "MI250X"},
    "AMD Radeon RX Vega": {56: "RXVega56", 64: "RXVega64"},
}

ANY_REVISION = "any"

# Ids in BY_REVISION that one model has to itself, so that a revision which no table lists is that model too.
SOLE_MODEL_IDS = (
    "66af 6861 6862 6863 6868 687f 7310 7312 7319 731b 7341 7347 734f 73a1 73a2 73a3 73a5 73ab 73ae 73af "
    "73e1 73e3 7421 7422 7424 7448 7449 744a 744b 745e 7460 7461 7470 7489"
)

# Ids whose revision determines the product: each name, with its revisions. The first match wins.
BY_REVISION = {
    # Polaris 20 XL, which older tables lack
    "6fdf": {"Radeon RX 590 GME": "e7", "Radeon RX 580 2048SP": "ef"},
    # Vega 10
    "6860": {
        "Radeon Instinct MI25": "00 01 02",
        "Radeon Pro V340": "03",
        "Radeon Instinct MI25x2": "04",
        "Radeon Pro V320": "07",
    },
    "6861": {"Radeon Pro WX 9100": "00"},
    "6862": {"Radeon Pro SSG": "00"},
    "6863": {"Radeon Vega Frontier Edition": "00"},
    "6864": {"Radeon Pro V340": "03 05", "Radeon Instinct MI25x2": "04"},
    "6868": {"Radeon Pro WX 8200": "00"},
    "686c": {
        "Radeon Instinct MI25 MxGPU": "00 01 02 06",
        "Radeon Pro V340 MxGPU": "03",
        "Radeon Instinct MI25x2 MxGPU": "04",
        "Radeon Pro V340L MxGPU": "05",
    },
    "687f": {"Radeon RX Vega": "01 c0 c1 c3 c7"},
    # Vega 20
    "66a1": {"Radeon Pro VII": "06", "Instinct MI60 / MI50": ANY_REVISION},
    "66af": {"Radeon VII": "c1"},
    # RDNA: Navi 10, 12 and 14
    "7310": {"Radeon Pro W5700X": "00"},
    "7312": {"Radeon Pro W5700": "00"},
    "7319": {"Radeon Pro 5700 XT": "40"},
    "731b": {"Radeon Pro 5700": "40"},
    "731e": {"Radeon RX 5700XTB": "c6", "Radeon RX 5700B": "c7"},
    "731f": {
        "Radeon RX 5700 XT 50th Anniversary": "c0",
        "Radeon RX 5700 XT": "c1 c5",
        "Radeon RX 5600M": "c2",
        "Radeon RX 5700M": "c3",
        "Radeon RX 5700": "c4",
        "Radeon RX 5600 XT": "ca",
        "Radeon RX 5600 OEM": "cb",
    },
    "7360": {"Radeon Pro 5600M": "41", "Radeon Pro V520": "c3"},
    "7362": {"Radeon Pro V540": "c1", "Radeon Pro V520": "c3"},
    "7340": {
        "Radeon Pro W5500X": "00",
        "Radeon Pro 5500 XT": "41",
        "Radeon Pro 5300": "47",
        "Radeon RX 5500M": "c1",
        "Radeon RX 5300M": "c3",
        "Radeon RX 5500 XT": "c5",
        "Radeon RX 5500": "c7",
        "Radeon RX 5500XTB": "c9",
        "Radeon RX 5300": "cf",
    },
    "7341": {"Radeon Pro W5500": "00"},
    "7347": {"Radeon Pro W5500M": "00"},
    "734f": {"Radeon Pro W5300M": "00"},
    # RDNA 2: Navi 21
    "73a1": {"Radeon Pro V620": "00"},
    "73a2": {"Radeon Pro W6900X": "c0"},
    "73a3": {"Radeon Pro W6800": "00"},
    "73a5": {"Radeon RX 6950 XT": "c0"},
    "73ab": {"Radeon Pro W6800X": "c0"},
    "73ae": {"Radeon Pro V620 MxGPU": "00"},
    "73af": {"Radeon RX 6900 XT": "c0"},
    "73bf": {"Radeon RX 6900 XT": "c0", "Radeon RX 6800 XT": "c1", "Radeon RX 6800": "c3"},
    # Navi 22
    "73df": {
        "Radeon RX 6750 XT": "c0",
        "Radeon RX 6700 XT": "c1 c5",
        "Radeon RX 6800M": "c2 c3",
        "Radeon RX 6700M": "cf",
        "Radeon RX 6750 GRE 12GB": "d5 e5",
        "TDC-235": "d7",
        "Radeon RX 6700": "df ff",
    },
    # Navi 23
    "73e0": {"Radeon RX 6600M": "00"},
    "73e1": {"Radeon Pro W6600M": "00"},
    "73e3": {"Radeon Pro W6600": "00"},
    "73ef": {
        "Radeon RX 6800S": "c0",
        "Radeon RX 6650 XT": "c1",
        "Radeon RX 6700S": "c2",
        "Radeon RX 6650M": "c3",
        "Radeon RX 6650M XT": "c4",
    },
    "73ff": {
        "Radeon RX 6600 XT": "c1",
        "Radeon RX 6600M": "c3 ef",
        "Radeon RX 6600": "c7",
        "Radeon RX 6600S": "cb",
        "Radeon RX 6600 LE": "cf",
        "Radeon RX 6750 GRE 10GB": "df",
    },
    # Navi 24
    "7421": {"Radeon Pro W6500M": "00"},
    "7422": {"Radeon Pro W6400": "00"},
    "7423": {"Radeon Pro W6300M": "00", "Radeon Pro W6300": "01"},
    "7424": {"Radeon RX 6300": "00"},
    "743f": {
        "Radeon RX 6500 XT": "c1",
        "Radeon RX 6500": "c3",
        "Radeon RX 6400": "c7 d7",
        "Radeon RX 6500M": "c8",
        "Radeon 6550S": "cc",
        "Radeon RX 6450M": "ce",
        "Radeon RX 6300M": "cf",
        "Radeon RX 6550M": "d3",
    },
    # RDNA 3: Navi 31
    "7448": {"Radeon Pro W7900": "00"},
    "7449": {"Radeon Pro W7800 48GB": "00"},
    "744a": {"Radeon Pro W7900 Dual Slot": "00"},
    "744b": {"Radeon Pro W7900D": "00"},
    "744c": {
        "Radeon RX 7900 XTX": "c8",
        "Radeon RX 7900 XT": "cc",
        "Radeon RX 7900 GRE": "ce",
        "Radeon RX 7900M": "cf",
    },
    "745e": {"Radeon Pro W7800": "cc"},
    # Navi 32
    "7460": {"Radeon Pro V710": "00"},
    "7461": {"Radeon Pro V710 MxGPU": "00"},
    "7470": {"Radeon Pro W7700": "00"},
    "747e": {
        "Radeon RX 7800 XT": "c8",
        "Radeon RX 7800M": "d8",
        "Radeon RX 7700": "db",
        "Radeon RX 7700 XT": "ff",
    },
    # Navi 33
    "73f0": {"Radeon RX 7600M XT": ANY_REVISION},
    "7480": {
        "Radeon Pro W7600": "00",
        "Radeon RX 7600 XT": "c0",
        "Radeon RX 7700S": "c1",
        "Radeon RX 7650 GRE": "c2",
        "Radeon RX 7600S": "c3",
        "Radeon RX 7600M XT": "c7",
        "Radeon RX 7600": "cf",
    },
    "7481": {"Steam Machine": "c7"},
    "7483": {"Radeon RX 7600M": "cf"},
    "7489": {"Radeon Pro W7500": "00"},
    "7499": {"Radeon Pro W7400": "00", "Radeon RX 7400": "c0", "Radeon RX 7300": "c1"},
    # RDNA 4: Navi 48 and 44
    "7550": {"Radeon RX 9070 XT": "c0", "Radeon RX 9070 GRE": "c2", "Radeon RX 9070": "c3"},
    "7551": {"Radeon AI PRO R9700": "c0", "Radeon AI PRO R9600D": "c8", "Radeon AI PRO R9700S": "c1"},
    "7590": {
        "Radeon RX 9060 XT": "c0",
        "Radeon RX 9060 XT LP": "c1",
        "Radeon RX 9060": "c7",
        "Radeon RX 9050": "cf",
        "Radeon RX 9050 4GB": "df",
    },
    # RDNA 2 APUs: Van Gogh, Rembrandt, Mendocino, Raphael and Granite Ridge. Most desktop ones have no name.
    "1435": {"Custom GPU 0932": "ae"},
    "163f": {"Custom GPU 0405": "ae e1"},
    "1681": {"Radeon 680M": "06 0a c7 c8", "Radeon 660M": "07 0b c9"},
    "1506": {"Radeon 610M": "c1 c2 c3 c4"},
    "164e": {"Radeon 610M": "d8 d9 da db dc dd de"},
    "13c0": {"Radeon 610M": "d8 d9 da db dc dd de df"},
    # RDNA 3 APUs: Phoenix and Hawk Point
    "15bf": {
        "Radeon 780M Graphics": "00 02 06 c1 c2 c4 c6 c7 c9 cf d0 d1 d2 d3 d4 d7 d9 da dd",
        "Radeon 760M Graphics": "01 03 05 c3 c8 cb cd d5 d6 db dc df f0",
        "Radeon 740M Graphics": "07 08 c5 ca cc ce d8 de",
    },
    "15c8": {"Radeon 740M Graphics": "c1 c2 c3 c4 c5 c6 c7 c8 d1 d2 d3 d4 d5 d6 d7 d8"},
    "1900": {
        "Radeon 780M Graphics": (
            "01 03 05 06 b0 b1 b2 b3 b4 b5 b6 b9 ba bb c0 c2 c4 c5 c7 c9 "
            "cb cc ce d0 d2 d4 d5 d7 d9 db dc de f0 f1 f2"
        ),
        "Radeon 760M Graphics": "02 04 07 b7 b8 c1 c3 c6 c8 ca cd cf d1 d3 d6 d8 da dd df",
    },
    "1901": {"Radeon 740M Graphics": "c1 c2 c3 c6 c7 c8 c9 ca d1 d2 d3 d4 d5 d6 d7 d8"},
    # RDNA 3.5 APUs: Strix Point, Strix Halo and Krackan
    "150e": {"Radeon 890M Graphics": "c1 c5 c6 c7 d1 d3 e1 e3 e4 f1 f3", "Radeon 880M Graphics": "c4 d2"},
    "1586": {
        "Radeon 8060S Graphics": "c1 c3 c6 d1",
        "Radeon 8050S Graphics": "c2 c4 d2 d4",
        "Radeon 8040S Graphics": "d5",
    },
    "1114": {
        "Radeon 860M Graphics": "c2 d2 e2 e4 e9 ed f2 f9 fc",
        "Radeon 840M Graphics": "c3 d3 e5 ea ee f3 fa fd",
    },
    "1902": {"Radeon 840M Graphics": "c0 c1 c3 c7 c8 ca d1 d3 d7 d8", "Radeon 820M Graphics": "c2 c6 c9"},
}
