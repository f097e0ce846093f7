from tests.clip_fixtures import manifest, samples, temporary_crop_cache, trained_model  # noqa: F401
