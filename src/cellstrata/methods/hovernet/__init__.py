"""HoVer-Net+ (Shephard et al., 2021), and with branches left out HoVer-Net (Graham et al., 2019)."""
