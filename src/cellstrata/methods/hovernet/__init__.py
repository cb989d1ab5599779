"""HoVer-Net (Graham et al., 2019) and HoVer-Net+ (Shephard et al., 2021)."""
