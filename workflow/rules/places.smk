# Comes after all other rules. Under a cluster profile, each gets what its places.yaml says.
DRIVER.place(workflow)
