- id: skillkit-validate
  name: skillkit validate
  description: Check that Agent Skills will load, be seen and be chosen.
  entry: skillkit validate --project
  language: python
  # pre-commit does not pass deleted files, and deleting a bundled file can break a skill.
  always_run: true
  pass_filenames: false
