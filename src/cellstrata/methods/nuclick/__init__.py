"""NuClick (Koohbanani et al., 2020): one click in a nucleus gives its outline."""
