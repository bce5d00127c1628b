"""Read the models that LightGBM and XGBoost save, without those libraries."""
