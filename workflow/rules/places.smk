# Comes after all other rules. Under a cluster profile, each gets what its places.yaml says.
place_rules(workflow, DRIVER)
