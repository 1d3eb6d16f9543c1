from trustseg.cli import main

main()
