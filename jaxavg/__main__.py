from jaxavg.studies.cli import main

main()
