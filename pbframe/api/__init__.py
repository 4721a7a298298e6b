"""`DesignSpec`, `Check` and `Fit`: what users hold. They only delegate."""
