"""The child process of ``convert``. Only this package imports torch and transformers."""
