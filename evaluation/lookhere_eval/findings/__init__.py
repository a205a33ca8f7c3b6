"""What is wrong with a label: from what the models saw to a finding, its score and its fix."""
