# Where each rule runs on Fugaku. Targets such as `all` only relink results, in the driver.
#
#   login     the driver's own node, which has the network
#   shared    a node of `small`, with as many other jobs of the rule as its cores and memory hold
#   node      alone in the first queue that has the memory and hours: `small`, `mem1` or `mem2`
#   training  `small`, `large` or `site.queue` by the number of nodes, for the queue's whole limit
#
# `gib` is a job's memory. With `holds`, it is worked out from the config if that gives more.
# A rule that `resumes` keeps a journal, and like training is sent again after a time limit.
format_version: 1

rules:
  download:             {place: login}
  fetch_starting_point: {place: login}
  clean_part:           {place: shared, hours: 24, gib: 0.48}
  find_duplicates:      {place: shared, hours: 12, gib: 1}
  gather_parts:         {place: login}
  hold_out:             {place: node, hours: 12, gib: 4}
  split_part:           {place: shared, hours: 6, gib: 0.48}
  summarize_corpus:     {place: login}

  fetch_tokenizer:      {place: login}
  prepare_tokenizer:    {place: node, hours: 24, holds: sample}
  measure_tokenizer:    {place: node, hours: 1}
  shard_part:           {place: shared, hours: 12, gib: 0.48}
  mix_sources:          {place: login}

  pretrain:             {place: training}
  skip_pretraining:     {place: login}
  export_model:         {place: node, hours: 6, holds: export}

  fetch_instructions:   {place: login}
  prepare_instructions: {place: node, hours: 3, gib: 4}
  tune_model:           {place: training}
  export_tuned:         {place: node, hours: 6, holds: export}

  score_model:          {place: node, hours: 12, holds: model}
  fetch_tasks:          {place: login}
  fetch_reference:      {place: login}
  export_checkpoint:    {place: node, hours: 6, holds: model}
  run_benchmarks:       {place: node, hours: 24, holds: model, resumes: true}
  fetch_mt_bench:       {place: login}
  answer_mt_bench:      {place: node, hours: 24, holds: model, resumes: true}
  judge_mt_bench:       {place: login}
  gather_scores:        {place: login}

  write_cards:          {place: login}
  write_gguf:           {place: node, hours: 6, holds: export}
  write_report:         {place: node, hours: 1, gib: 2}
  write_sweep:          {place: login}
